from hypothesis import given
from hypothesis import strategies as st

from darkmap.shared_setting import SharedSetting


@given(st.permutations(range(4)))
def test_overrides_may_exit_in_any_order(exit_order):
    values = ["original"]
    setting = SharedSetting(lambda: values[-1], values.append)
    contexts = {value: setting.override(value) for value in range(4)}
    for context in contexts.values():
        context.__enter__()
    for value in exit_order:
        assert values[-1] == max(contexts)
        contexts.pop(value).__exit__(None, None, None)
    assert values[-1] == "original"


def test_value_set_between_overrides_is_restored():
    values = ["first"]
    setting = SharedSetting(lambda: values[-1], values.append)
    with setting.override("override"):
        pass
    values.append("second")
    with setting.override("override"):
        pass
    assert values[-1] == "second"
