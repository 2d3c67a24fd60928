"""Every row of the table runs in low precision, compiled, and without waiting for the device."""

import pytest
import torch

from tests.layers.agreement import Operations, assert_within, cast, results, tensors, upstream


@pytest.mark.parametrize(("dtype", "share"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_low_precision(layer, dtype, share, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    args = layer.inputs(dtype=dtype, device=device)
    got = results(layer.function.apply, *args)
    assert got["outputs"][0].dtype == dtype
    # A GPU draws other random numbers in float64.
    exact = dtype if layer.name == "dropout" else torch.float64
    assert_within(got, results(layer.reference, *cast(args, exact)), share)


def test_compiles_as_one_graph(layer):
    def forward(*args):
        return layer.function.apply(*args)

    torch.compiler.reset()
    compiled = torch.compile(forward, fullgraph=True, backend="aot_eager")
    args = layer.inputs(2)
    torch.testing.assert_close(results(compiled, *args), results(forward, *args))


def test_forward_does_not_end_in_place(layer):
    # Torch 2.11 compiles such a Function to wrong gradients, and says nothing.
    with Operations() as operations:
        layer.function.apply(*layer.inputs())
    assert not operations.names[-1].split(".")[1].endswith("_")


def test_never_reads_a_value_on_the_host(layer):
    # Meta tensors have no values, so .item() or a shape that depends on data would raise.
    got = results(layer.function.apply, *layer.inputs(device="meta"))
    expected = results(layer.function.apply, *layer.inputs())
    assert [x.shape for x in tensors(got)] == [x.shape for x in tensors(expected)]


@pytest.mark.cuda
def test_replays_in_a_cuda_graph(layer):
    args = layer.inputs(device="cuda")
    leaves = [x for x in tensors(args) if x.requires_grad]
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        warm_up = results(layer.function.apply, *args)
        arriving = [upstream(y) for y in warm_up.pop("outputs") if y.requires_grad]
    torch.cuda.current_stream().wait_stream(stream)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        outputs = tensors(layer.function.apply(*args))
        gradients = torch.autograd.grad([y for y in outputs if y.requires_grad], leaves, arriving)
    for old, new in zip(tensors(args), tensors(layer.inputs(device="cuda")), strict=True):
        old.data.copy_(new.detach())
    expected = results(layer.function.apply, *cast(args))
    graph.replay()
    torch.testing.assert_close({"outputs": outputs, "gradients": list(gradients)}, expected)
