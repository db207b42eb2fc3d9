import pytest

from hornbeam.runtime.processor import X86_LEVELS, choose_level, supported_levels

EVERY_FEATURE = {name: True for names in X86_LEVELS.values() for name in names}


@pytest.mark.parametrize(
    ("lacking", "levels"),
    [
        ("AVX512VBMI", ["baseline", "avx2", "avx512"]),
        ("AVX512BW", ["baseline", "avx2"]),  # Xeon Phi
        ("AVX2", ["baseline"]),
        ("FMA3", ["baseline"]),  # a hypervisor can hide any one feature
    ],
)
def test_a_level_needs_every_feature_of_its_own_and_of_those_below(lacking, levels):
    assert supported_levels("AMD64", EVERY_FEATURE | {lacking: False}) == levels


def test_a_processor_below_the_baseline_is_refused():
    with pytest.raises(ImportError, match=r"does not support this processor.*SSE4\.2"):
        supported_levels("x86_64", EVERY_FEATURE | {"SSE42": False})


@pytest.mark.parametrize(
    ("ceiling", "level"), [("", "avx2"), ("baseline", "baseline"), ("avx2", "avx2"), ("avx512", "avx2")]
)
def test_the_setting_lowers_the_level_and_never_raises_it(ceiling, level):
    assert choose_level(["baseline", "avx2"], ceiling) == level
    assert choose_level(supported_levels("aarch64", {}), ceiling) == "neon"


def test_a_misspelt_level_is_refused():
    with pytest.raises(ImportError, match="HORNBEAM_CPU_LEVEL is 'avx'"):
        choose_level(["baseline"], "avx")
