import inspect

import pytest

from manual_bp.course.exercises.exercise import Bug, Exercise, Rule
from manual_bp.course.exercises.syllabus import EXERCISES

BUGS = [each for each in EXERCISES.values() if isinstance(each, Bug)]


@pytest.mark.parametrize("name", EXERCISES)
def test_the_starter_fails_and_the_solution_passes(name, marked):
    exercise = EXERCISES[name]
    first = marked(name, exercise.starter)[0]
    if isinstance(exercise, Bug):
        assert first.kind == exercise.kind
    else:
        assert "NotImplementedError" in first.message
    assert marked(name, exercise.solution) == []


def test_there_are_enough_of_each_sort():
    assert len(EXERCISES) >= 45
    assert sum(type(each) is Exercise for each in EXERCISES.values()) >= 35
    assert len({bug.kind for bug in BUGS}) == len(BUGS) >= 10


@pytest.mark.parametrize("exercise", EXERCISES.values(), ids=EXERCISES)
def test_it_is_cut_from_the_real_layer_and_gives_nothing_away(exercise):
    function = exercise.layer.function
    assert inspect.getsource(function) in exercise.solution
    if not isinstance(exercise, Bug):
        assert inspect.getsource(function.forward) in exercise.starter
    assert "Derivation:" not in exercise.starter
    assert "Backward:" not in exercise.starter
    assert len(set(filter(None, exercise.hints()))) == 3


def test_a_backward_imports_only_rules_that_the_learner_has_derived():
    derived = {"first_order_only"}
    for exercise in EXERCISES.values():
        function = exercise.layer.function
        backward, forward = map(inspect.getsource, (function.backward, function.forward))
        if not isinstance(exercise, Rule):
            used = {name for name in exercise.helpers if f"{name}(" in backward}
            assert {name for name in used if f"{name}(" not in forward} <= derived, exercise.name
        assert not exercise.teaches & set(exercise.helpers)
        derived |= exercise.teaches
    assert {"unbroadcast", "gate", "softmax_gradient", "standardize_gradient"} <= derived
