"""The expected spellings are what `c++filt` gives for such functions."""

import pytest

from tracelens_nsys.kernel_names import respelt


@pytest.mark.parametrize(
    ("recorded", "expected"),
    [
        ("ampere_sgemm_128x64_tn", "ampere_sgemm_128x64_tn"),
        (
            "void k<(int)-4, (unsigned long)2, (bool)0, (Mode)1>(const char *)",
            "void k<-4, 2ul, false, (Mode)1>(char const*)",
        ),
        (
            "void <unnamed>::k<A<float>>(T1, B<T1>, const T1 &)",
            "void (anonymous namespace)::k<A<float> >(A<float>, B<A<float> >, A<float> const&)",
        ),
        ("void k<int, float, long>(T1, T2...)", "void k<int, float, long>(int, float, long)"),
        ("void k<int>(T1, T2...)", "void k<int>(int)"),
        (
            "void k<void f<long>(T1)::[lambda(int) (instance 2)]::operator ()() const::[lambda() (instance 1)]>(int)",
            "void k<f<long>(long)::{lambda(int)#2}::operator()() const::{lambda()#1}>(int)",
        ),
        ("void k<&A::operator <, (int)1>(T1)", "void k<&A::operator <, 1>(T1)"),
    ],
)
def test_a_kernel_is_spelt_as_pytorch_spells_it(recorded, expected):
    assert respelt(recorded) == expected


def test_a_name_that_would_double_at_every_level_stays_short():
    name = "int"
    for _ in range(60):
        name = f"f<{name}>(T1, T1)"
    assert respelt(name) == name
