"""Every wrong Function is named, and nothing right is accused."""

import pytest
import torch

from manual_bp.checker import check
from tests.checker.cases import kinds
from tests.checker.natives import MODULES, OPERATIONS
from tests.checker.right import RIGHT
from tests.checker.wrong import WRONG


def moved(args, device):
    return [
        x.detach().to(device).requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
        for x in args
    ]


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_function_gets_the_name_of_its_mistake_and_no_other(name, seed, device):
    case = WRONG[name]
    torch.manual_seed(seed)
    report = check(case.function, *moved(case.inputs(), device), seed=seed)
    assert set(kinds(report)) == {case.kind}, report


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("name", RIGHT)
def test_a_right_function_passes(name, seed, device):
    case = RIGHT[name]
    torch.manual_seed(seed)
    assert check(case.function, *moved(case.inputs(), device), seed=seed)


@pytest.mark.parametrize("name", OPERATIONS)
def test_torchs_operations_pass(name, device):
    operation, inputs = OPERATIONS[name]
    assert check(operation, *moved(inputs(), device))


@pytest.mark.parametrize("name", MODULES)
def test_torchs_modules_pass(name, device):
    build, inputs = MODULES[name]
    assert check(build().to(device), *moved(inputs(), device))
