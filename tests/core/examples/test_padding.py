import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from userfold.core.examples.windows import count_real_steps


@given(st.lists(st.lists(st.booleans(), min_size=1), min_size=1), st.integers(1, 6))
def test_a_window_starts_at_its_first_row_with_a_value(all_series, length):
    expected = []
    for series in all_series:
        for stop in range(1, len(series) + 1):
            window = series[:stop][-length:]
            expected.append(len(window) - window.index(True) if any(window) else 0)
    positions = np.concatenate([np.arange(len(series)) for series in all_series])
    assert count_real_steps(np.concatenate(all_series), positions, length).tolist() == expected
