"""Stand-ins that hold code on a CPU to the rules of a GPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_WAITS_FOR_THE_DEVICE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _waits_for_the_device(operator, args):
    if operator in (aten.index.Tensor, aten.index_put_.default, aten.index_put.default):
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    return bool(_WAITS_FOR_THE_DEVICE & set(operator.tags))


class _Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert not _waits_for_the_device(operator, args), f"{operator} reads from the device"
        assert operator is not aten.lift_fresh.default, "the step copies a value from the host"
        names = [argument.name for argument in operator._schema.arguments]
        given = dict(zip(names, args, strict=False)) | kwargs
        for argument in operator._schema.arguments:
            if argument.is_write and torch.Tag.inplace_view not in operator.tags:
                written = _tensors(given.get(argument.name))
                self.overwritten += [(tensor.detach(), tensor.clone()) for tensor in written]
        result = operator(*args, **kwargs)
        self.calls.append((operator, args, kwargs, result))
        return result


def capture_on_cpu(function):
    """Is to torch's operators what a CUDA graph is to kernels.

    The capture has no effect. A replay runs none of the function's Python, and so has the numbers
    and the shapes of the capture. It reads and writes the same tensors.
    """
    with torch.random.fork_rng([]), _Recording() as recording:
        function()
    with torch.no_grad():
        for tensor, before in reversed(recording.overwritten):
            tensor.data.copy_(before)

    def replay():
        current = {}
        for operator, args, kwargs, recorded in recording.calls:
            args, kwargs = tree_map_only(
                torch.Tensor, lambda tensor: current.get(id(tensor), tensor), (args, kwargs)
            )
            # Below autograd nothing is tracked, but LSTM's kernel still keeps what backward needs.
            with torch._C._AutoDispatchBelowADInplaceOrView():
                result = operator(*args, **kwargs)
            current.update(zip(map(id, _tensors(recorded)), _tensors(result), strict=True))

    return replay


class MetaAsGpu(TorchDispatchMode):
    """Lets whole steps run on meta tensors, which then mix with the CPU's as little as CUDA's do.

    Whatever is read back from them is all ones.
    """

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = _tensors(args, kwargs)
        if not any(tensor.is_meta for tensor in tensors):
            return operator(*args, **kwargs)
        with self:  # in inference mode, operators such as `to` and `item` arrive whole
            if (result := operator.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        if operator is aten._local_scalar_dense.default:
            return torch.ones((), dtype=args[0].dtype).item()
        if operator is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
            return operator(torch.ones(args[0].shape, dtype=args[0].dtype), **kwargs)
        if operator is aten.copy_.default:
            return operator(*args) if args[0].is_meta else args[0].fill_(1)
        if operator is aten.index.Tensor:  # a GPU's tensor takes the CPU's indices too
            tensors = args[:1]
        on_cpu = [tensor for tensor in tensors if not tensor.is_meta and tensor.dim()]
        assert not on_cpu, f"{operator} mixes devices"
        return operator(*args, **kwargs)
