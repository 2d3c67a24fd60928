import manual_bp


def test_passes_the_checker(layer):
    report = manual_bp.check(layer.function, *layer.inputs())
    assert report.ok, str(report)
