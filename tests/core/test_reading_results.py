"""`results` may be read after every measurement."""


def test_results_are_snapshots(run):
    done = run("""
        def test_often(torchperf):
            loader = data(3)
            with torchperf.phase("first"):
                assert not torchperf.results["first"].metrics
            list(torchperf.batches(loader))
            before = torchperf.results
            then = dict(before["batches"].metrics)
            assert torchperf.results["batches"] == before["batches"]
            for _ in range(5):
                for _ in torchperf.batches(loader):
                    pass
            after = torchperf.using(name="other").results
            assert after["first"] == before["first"] and "time" in after["first"].metrics
            assert before["batches"].metrics == then != after["batches"].metrics
    """)
    done.result.assert_outcomes(passed=1)
