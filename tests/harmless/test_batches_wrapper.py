"""`batches(x)` behaves as `x` does."""


def test_it_stands_in_for_the_iterable(run):
    done = run(
        """
        import copy, pickle
        from collections.abc import Iterator, Sized

        def test_copies(torchperf):
            rows = [[1], [2]]
            wrapped = torchperf.batches(rows)
            shallow, deep = copy.copy(wrapped), copy.deepcopy(wrapped)
            assert shallow[0] is rows[0] and deep[0] is not rows[0]
            assert list(deep) == rows
            loaded = pickle.loads(pickle.dumps(wrapped))
            assert (type(loaded), loaded) == (list, rows)

        def test_sequence(torchperf):
            rows = [1, 2, 3]
            wrapped = torchperf.batches(rows)
            wrapped[0] = 7
            assert (wrapped[-1], wrapped[:2], rows[0], 2 in wrapped) == (3, [7, 2], 7, True)
            assert (list(reversed(wrapped)), repr(wrapped)) == ([3, 2, 7], "[7, 2, 3]")
            assert wrapped and not torchperf.batches([]) and not torchperf.batches(data(0))
            assert not isinstance(wrapped, Iterator)

        def test_attributes(torchperf):
            loader = data()
            wrapped = torchperf.batches(loader)
            wrapped.in_order, wrapped._mine = 5, 6
            assert (loader.in_order, loader._mine, wrapped._dataset_kind) == (5, 6, 0)
            del wrapped._mine
            assert not hasattr(loader, "_mine") and not hasattr(wrapped, "_loop")
            assert len(iter(wrapped)) == 40

        def test_next(torchperf):
            wrapped = torchperf.batches(torch.ones(n).sum() for n in range(5))
            assert not isinstance(wrapped, Sized)
            assert [next(wrapped), next(wrapped), *wrapped] == [0, 1, 2, 3, 4]
            assert next(wrapped, "ended") == "ended"

        def test_a_bad_batch_can_be_skipped(torchperf):
            iterator = iter(torchperf.batches(map(int, "1x3")))
            assert next(iterator) == 1
            with pytest.raises(ValueError):
                next(iterator)
            assert list(iterator) == [3]

        def test_the_seed_is_drawn_in_iter(torchperf):
            loader, seen = DataLoader(range(9), shuffle=True), []
            for each in (loader, torchperf.batches(loader)):
                torch.manual_seed(0)
                iterator = iter(each)
                seen.append([torch.rand(()).item(), *map(int, iterator)])
            assert seen[0] == seen[1]
        """
    )
    done.result.assert_outcomes(passed=6)


def test_one_list_is_one_measurement_and_its_successor_another(run):
    done = run(
        """
        def test_lists(torchperf):
            rows = [(torch.ones(1), 0) for _ in range(6)]
            list(torchperf.batches(rows))
            list(torchperf.batches(rows))
            list(torchperf.batches(rows[:3]))
            list(torchperf.batches(rows[3:]))
        """
    )
    assert done.names("test_lists") == ["batches", "batches2", "batches3"]


def test_batches_are_fetched_with_no_dispatch_mode(run):
    done = run(
        """
        def modes(_):
            return torch._C._len_torch_dispatch_stack()

        def stepping(loader):
            model, seen = net(), []
            for in_fetch in loader:
                model(torch.ones(8))
                seen.append((in_fetch, modes(None)))
            assert set(seen) == {(0, 0), (0, 1)}

        def test_wrapped(torchperf):
            stepping(torchperf.batches(map(modes, range(6))))

        @pytest.mark.torchperf
        def test_watched():
            stepping(DataLoader(range(6), collate_fn=modes))
        """
    )
    done.result.assert_outcomes(passed=2)
    assert done.metrics("test_wrapped", "batches")["ops"] > 0
