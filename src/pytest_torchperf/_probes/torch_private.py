"""Every private name of torch that the plugin uses, each looked up when it is first needed.

Any release may drop one. Asking for it then raises `MissingName`, and is noted in `MISSED`, so the
test gets an `internal_error` even where that exception is swallowed. Code that runs inside the
user's own calls must not raise: it calls `require` beforehand, or asks with `now`.
"""

from __future__ import annotations

import functools
import re
import sys
from operator import attrgetter
from typing import Any


class MissingName(Exception):
    """No `AttributeError`, which `hasattr` and `getattr` would hide."""


#: By path, the names that the running test has asked for in vain.
MISSED: dict[str, MissingName] = {}


def _is_loading(module: str) -> bool:
    specs = (getattr(sys.modules.get(each), "__spec__", None) for each in (module, COMPILER))
    return any(getattr(spec, "_initializing", False) for spec in specs)


@functools.cache
def _parsed(path: str) -> tuple[str, attrgetter[Any] | None, str]:
    module, _, rest = path.partition(":")
    chain, _, field = rest.partition("/")
    return module, attrgetter(chain) if chain else None, field


def resolve(path: str) -> Any:
    """`module:a.b` is that object. `module:a/b` is "b", an attribute of `a` or of its instances."""
    module, chain, field = _parsed(path)
    try:
        found = chain(sys.modules[module]) if chain else sys.modules[module]
        if field and field not in getattr(found, "__annotations__", ()):
            getattr(found, field)
    except (KeyError, AttributeError):
        message = f"the installed version has no {re.sub('[:/]+', '.', path)}"
        if not _is_loading(module):  # in another thread
            MISSED[path] = MissingName(message)
        raise MissingName(message) from None
    return field or found


class Names:
    """Once found, a name is a plain attribute, which costs no call."""

    def __init__(self, **paths: str) -> None:
        self.paths = paths

    def __getattr__(self, name: str) -> Any:
        if name not in self.paths:
            raise AttributeError(name)
        return vars(self).setdefault(name, resolve(self.paths[name]))

    def require(self) -> list[Any]:
        return [getattr(self, name) for name in self.paths]

    def now(self, name: str, otherwise: object) -> Any:
        """Its present value, for what can carry on without it."""
        try:
            return resolve(self.paths[name])
        except MissingName:
            return otherwise


modes = Names(
    Mode="torch.utils._python_dispatch:TorchDispatchMode",
    is_entered="torch.utils._python_dispatch:is_in_torch_dispatch_mode",
    depth="torch._C:_len_torch_dispatch_stack",
    at="torch._C:_get_dispatch_stack_at",
    push="torch._C:_push_on_torch_dispatch_stack",
    pop="torch._C:_pop_torch_dispatch_stack",
    is_profiling="torch._C:_autograd._profiler_enabled",
)
dispatcher = Names(
    Key="torch._C:DispatchKey",
    KeySet="torch._C:DispatchKeySet",
    parse_key="torch._C:_parse_dispatch_key",
    key_for_device="torch._C:_dispatch_key_for_device",
    included="torch._C:_dispatch_tls_local_include_set",
    excluded="torch._C:_dispatch_tls_local_exclude_set",
    is_included="torch._C:_dispatch_tls_is_dispatch_key_included",
    set_included="torch._C:_dispatch_tls_set_dispatch_key_included",
    forced="torch._C:_ForceDispatchKeyGuard",
    as_on_entry="torch._C:_RestorePythonTLSSnapshot",
    has_kernel="torch._C:_dispatch_has_kernel_for_dispatch_key",
    registered_for="torch._C:_dispatch_get_registrations_for_dispatch_key",
    scoped_library="torch.library:_scoped_library",
    takes_numbers="torch._C:_should_allow_numbers_as_tensors",
    schema="torch:ops.aten.mm.default/_schema",
    call_kernel="torch:ops.aten.mm.default/_op_dk",
)
autograd = Names(
    task="torch._C:_current_graph_task_id",
    running_node="torch._C:_current_autograd_node",
    next_number="torch._C:_autograd._get_sequence_nr",
    number="torch._C:_FunctionBase/_sequence_nr",
    version="torch:Tensor._version.__get__",
    set_versions="torch._C:_autograd._unsafe_set_version_counter",
)
tensor = Names(
    no_overrides="torch._C:DisableTorchFunction",
    has_storage="torch._C:_has_storage",
    storage_key="torch:UntypedStorage._cdata.__get__",
    nested_sizes="torch:Tensor._nested_tensor_size",
)
sparse = Names(indices="torch:Tensor._indices", values="torch:Tensor._values")
module = Names(
    call="torch.nn:Module/_call_impl",
    children="torch.nn:Module/_modules",
    parameters="torch.nn:Module/_parameters",
    buffers="torch.nn:Module/_buffers",
    unsaved="torch.nn:Module/_non_persistent_buffers_set",
)
_HOOKS = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
module_hooks = Names(**{name: f"torch.nn:Module/_{name}" for name in _HOOKS})
global_hooks = Names(**{name: f"torch.nn.modules.module:_global_{name}" for name in _HOOKS})
tensor_hooks = Names(
    backward="torch:Tensor/_backward_hooks",
    accumulated="torch:Tensor/_post_accumulate_grad_hooks",
)
training = Names(
    step_hooks="torch.optim.optimizer:/_global_optimizer_post_hooks",
    kept_iterator="torch.utils.data:DataLoader/_iterator",
)
tracing = Names(
    compilation="torch._guards:CompileContext.try_get",
    by_jit="torch._C:_get_tracing_state",
    by_functorch="torch._C:_are_functorch_transforms_active",
    by_fx="torch.fx._symbolic_trace:is_fx_symbolic_tracing",
)
frames = Names(
    Action="torch._C:_dynamo.eval_frame._FrameAction",
    Strategy="torch._C:_dynamo.eval_frame._FrameExecStrategy",
    set_strategy="torch._C:_dynamo.eval_frame.set_code_exec_strategy",
)
compiler_logs = Names(
    spent_ns="torch._dynamo.utils:cumulative_time_spent_ns",
    compilations="torch._dynamo.utils:get_compilation_metrics",
    breaks="torch._dynamo.utils:graph_break_reasons",
)
fake = Names(
    Tensor="torch._subclasses.fake_tensor:FakeTensor",
    Mode="torch._subclasses.fake_tensor:FakeTensorMode",
    ReadsValue="torch._subclasses.fake_tensor:DataDependentOutputException",
    SizedByValues="torch._subclasses.fake_tensor:DynamicOutputShapeException",
    Unsupported="torch._subclasses.fake_tensor:UnsupportedOperatorException",
    no_modes="torch.utils._python_dispatch:_disable_current_modes",
    no_dispatch="torch._C:_DisableTorchDispatch",
    no_autocast="torch._C:_DisableAutocast",
    mode_at="torch._C:_get_dispatch_mode",
    slot="torch._C:_TorchDispatchModeKey.FAKE",
    swap="torch._C:_swap_tensor_impl",
    optimized_types="torch.optim.optimizer:_foreach_supported_types",
    clipped_types="torch.utils._foreach_utils:_foreach_supported_types",
)
saving = Names(
    tensor="torch._utils:_rebuild_tensor_v2",
    parameter="torch._utils:_rebuild_parameter",
    device="torch:UntypedStorage/_fake_device",
)
gpu_kernels = Names(
    flash="torch:ops.aten._scaled_dot_product_flash_attention",
    efficient="torch:ops.aten._scaled_dot_product_efficient_attention",
    unfused="torch:ops.aten._scaled_dot_product_attention_math",
)
tree = Names(
    leaves="torch.utils._pytree:tree_leaves",
    map_only="torch.utils._pytree:tree_map_only",
)
#: Their public twins are what tests mock.
build = Names(
    cuda="torch._C:_has_cuda",
    xpu="torch._C:_has_xpu",
    mps="torch._C:_has_mps",
    mkldnn="torch._C:_has_mkldnn",
    cudnn="torch._C:_has_cudnn",
    mkldnn_is_on="torch._C:_get_mkldnn_enabled",
    cudnn_is_on="torch._C:_get_cudnn_enabled",
    accelerator="torch._C:_accelerator_getAccelerator",
    has_context="torch._C:_cuda_hasPrimaryContext",
)
distributed = Names(
    store="torch.distributed.distributed_c10d:_get_default_store",
    gloo_record="torch._C:_distributed_c10d._dump_fr_trace_json",
    nccl_record="torch._C:_distributed_c10d._dump_nccl_trace_json",
)

# Places in the table of patches. `{}` stands for a kind of device.
MODULE_CALL = "torch.nn:Module._compiled_call_impl"
BACKWARD = "torch.autograd:_engine_run_backward"
STEP_HOOKS = "torch.optim.optimizer:_global_optimizer_post_hooks"
NEXT_BATCH = "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__"
PROFILER_START = "torch.autograd.profiler:_run_on_profiler_start"
OPEN_ARCHIVE = "torch.serialization:_open_zipfile_reader.__enter__"
REBUILD_TENSOR = "torch._utils:_rebuild_tensor"
FOREACH_DEVICES = "torch.optim.optimizer:_get_foreach_kernels_supported_devices"
#: The wrapper that torch.compile returns asks this before each call; and that wrapper's name.
COMPILED_CALL = "torch._dynamo.eval_frame:_is_skip_guard_eval_unsafe_stance"
COMPILED_WRAPPER = "compile_wrapper"
#: As stacks show them: the compiler's folder, and a part of the names that pass a module's call on.
COMPILER_FOLDER, CALL_PASSERS = "_dynamo", "_call_impl"
RUNTIME_START = "torch:{}._lazy_init"
DRIVER_START = "torch._C:_{}_getDeviceCount"

# These may be absent, and so cannot be checked. Two modules load only when code is compiled,
COMPILER, GRAPH_REPLAYS = "torch._dynamo", "torch._inductor.cudagraph_trees"
# only a compiled model has this child, and not every state dict has this attribute.
UNTYPED_STORAGE = "_untyped_storage"  # of each typed storage, not of their class
COMPILED_CHILD, STATE_VERSIONS = "_orig_mod", "_metadata"
# Only a wrapped model has these.
DDP_SETTLED, FSDP_STATE = "_has_rebuilt_buckets", "_get_fsdp_state"


def fsdp_shards(module: Any) -> dict[int, Any]:
    """By the `id` of each gathered weight, its shard. Older releases have one group a module."""
    state = getattr(module, FSDP_STATE)()
    groups = getattr(state, "_fsdp_param_groups", None) or [
        getattr(state, "_fsdp_param_group", None)
    ]
    weights = (each for group in groups for each in getattr(group, "fsdp_params", ()))
    return {id(getattr(each, "_unsharded_param", None)): each.sharded_param for each in weights}
