"""Converted models train exactly as the originals do."""

import copy
import sys

import pytest
import torch
import torch.distributed as distributed

import manual_bp
from labs.benchmarks.converted_models import LSTM, ConvNet, Transformer
from tests.layers.agreement import assert_within, cast

MODELS = [ConvNet, LSTM, Transformer]


def gradients(model, loss, inputs, labels):
    model.zero_grad()
    value = loss(model(inputs), labels)
    value.backward()
    return value, [parameter.grad.clone() for parameter in model.parameters()]


def loss_curve(model, loss, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    curve = []
    for batch in batches:
        curve.append(gradients(model, loss, *batch)[0].item())
        optimizer.step()
    return curve


def rivals(kind, dtype, device):
    native = kind(8).to(device, dtype)
    converted = manual_bp.convert(copy.deepcopy(native))
    return (converted, manual_bp.nn.CrossEntropyLoss()), (native, torch.nn.CrossEntropyLoss())


@pytest.mark.parametrize("kind", MODELS)
def test_gradients_are_torchs_and_all_by_hand(kind, device):
    batch = cast(kind.batch(4, 6), torch.float64, device)
    ours, theirs = (gradients(*rival, *batch) for rival in rivals(kind, torch.float64, device))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-12)
    assert manual_bp.nn.native_nodes(ours[0]) == []


@pytest.mark.parametrize("kind", MODELS)
def test_the_loss_curve_is_torchs_for_50_steps(kind, device):
    batches = [cast(kind.batch(4, 6), torch.float64, device) for _ in range(2)] * 25
    ours, theirs = (loss_curve(*rival, batches) for rival in rivals(kind, torch.float64, device))
    assert ours == pytest.approx(theirs, rel=1e-9)
    assert sum(ours[-2:]) < sum(ours[:2])


@pytest.mark.parametrize("kind", MODELS)
def test_autocast_stays_close_to_float32(kind, device):
    (model, loss), native = rivals(kind, torch.float32, device)
    batch = cast(kind.batch(16, 8), device=device)
    with torch.autocast(device, torch.bfloat16):
        value = loss(model(batch[0]), batch[1])
    value.backward()
    expected_value, expected = gradients(*native, *batch)
    assert_within(value, expected_value, 0.01)
    ours = torch.cat([parameter.grad.flatten() for parameter in model.parameters()])
    assert torch.cosine_similarity(ours, torch.cat([g.flatten() for g in expected]), dim=0) > 0.99


def train_as_one_of_two(rank, folder):
    torch.set_num_threads(1)
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    torch.manual_seed(rank)
    batches = [cast(ConvNet.batch(4, 6), torch.float64) for _ in range(50)]
    outcome = []
    for model, loss in rivals(ConvNet, torch.float64, "cpu"):
        curve = loss_curve(torch.nn.parallel.DistributedDataParallel(model), loss, batches)
        outcome.append({"curve": curve, "parameters": list(model.parameters())})
    torch.save(outcome, folder / f"{rank}.pt")
    distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(train_as_one_of_two, (tmp_path,), nprocs=2)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    for ours, theirs in (first, second):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-9)
    assert first[0]["curve"] != second[0]["curve"]
    torch.testing.assert_close(first[0]["parameters"], second[0]["parameters"], rtol=0, atol=0)
