"""Ops with several weights, on synthetic traces."""

import pytest

from tracelens_core.testing import tensor

T, H, F = 4096, 512, 1536
X = tensor(T, H)
MLP = [X, tensor(H), None, tensor(2 * F, H), None, tensor(H, F), None]  # gated
SIZES = {
    "fc1_yfwd": (T, 2 * F, H),
    "fc1_xgrad": (T, H, 2 * F),
    "fc1_wgrad": (2 * F, H, T),
    "fc2_yfwd": (T, H, F),
    "fc2_xgrad": (T, F, H),
    "fc2_wgrad": (H, F, T),
}


def named(op, roles):
    return {f"{op}_{role}_mm": SIZES[role] for role in roles.split()}


@pytest.mark.parametrize(
    ("kernels", "roles"),
    [
        ("nn nt act nn nt dnorm", "fc2_xgrad fc2_wgrad fc1_xgrad fc1_wgrad"),
        ("fp8 fp8 act fp8 fp8 dnorm", "fc2_xgrad fc2_wgrad fc1_xgrad fc1_wgrad"),
        ("nn nn dnorm", "fc2_xgrad fc1_xgrad"),
        ("fp8 act fp8 fp8 dnorm", "fc2_xgrad fc1_xgrad fc1_wgrad"),
        ("fp8 fp8 act fp8 dnorm", "fc2_xgrad fc2_wgrad fc1_xgrad"),
    ],
)
def test_an_mlps_gemms_get_their_roles(trace, kernels, roles):
    trace.forward_op("_LayerNormMLP", MLP, "norm tn act tn")
    trace.backward_op("_LayerNormMLP", X, kernels)

    assert trace.gemms() == named("_LayerNormMLP", "fc1_yfwd fc2_yfwd") | named("_LayerNormMLPBackward", roles)


def test_with_no_activation_between_them_only_the_first_of_three_fp8_gemms_is_certain(trace):
    trace.forward_op("_LayerNormMLP", MLP, "")
    trace.backward_op("_LayerNormMLP", X, "fp8 fp8 fp8 dnorm")

    assert trace.gemms() == named("_LayerNormMLPBackward", "fc2_xgrad") | {"_LayerNormMLPBackward_mm": None}


def test_a_gated_activation_halves_its_input(trace):
    trace.forward_op("_LayerNormMLP", MLP, "norm tn act tn")
    trace.backward_op("_LayerNormMLP", X, "nn nt act nn nt dnorm")

    rows = trace.rows()

    assert rows["_LayerNormMLP_activation"]["bytes"] == 2 * T * (2 * F + F)
    assert rows["_LayerNormMLPBackward_activation"]["bytes"] == 2 * T * (2 * F + F + 2 * F)
    assert rows["_LayerNormMLP_activation"]["category"] == "elementwise"


@pytest.mark.parametrize("kernels", ["norm tn act nn nt act nn nt dnorm", "norm fp8 act fp8 fp8 act fp8 fp8 dnorm"])
def test_the_mlps_own_checkpoint_is_recompute(trace, kernels):
    trace.forward_op("_LayerNormMLP", MLP, "norm tn act tn")
    trace.backward_op("_LayerNormMLP", X, kernels)

    ops = trace.report().tables["ops"]
    replayed = ops[ops["pass"] == "recompute"].set_index("name")

    assert set(replayed.index.str.removeprefix("_LayerNormMLPBackward_")) == {"norm", "fc1_yfwd_mm", "activation"}
    assert replayed["bytes"]["_LayerNormMLPBackward_activation"] == 2 * T * (2 * F + F)
    assert ops.query("category == 'gemm'")["flops"].sum() == 2 * T * H * (4 * 2 * F + 3 * F)


def test_a_sequential_has_a_gemm_for_each_matrix(trace):
    op = "_OperationFuserAutogradFunction"
    trace.forward_op(op, [X, tensor(H), tensor(2 * F, H), tensor(H, F)], "norm tn act tn")
    trace.backward_op(op, X, "nn nt act nn nt dnorm")

    assert trace.gemms() == named(op, "fc1_yfwd fc2_yfwd") | named(
        f"{op}Backward", "fc2_xgrad fc2_wgrad fc1_xgrad fc1_wgrad"
    )


def test_a_sequential_with_a_matrix_that_is_no_weight_has_no_flops(trace):
    trace.forward_op("_OperationFuserAutogradFunction", [X, tensor(H, H), X], "tn")  # a residual

    assert trace.gemms() == {"_OperationFuserAutogradFunction_mm": None}


def test_a_standalone_norm_is_a_sequential_without_gemms(trace):
    trace.forward_op("_OperationFuserAutogradFunction", [X, tensor(H), tensor(H)], "norm")
    trace.backward_op("_OperationFuserAutogradFunction", X, "dnorm")

    assert {(row["category"], row["bytes"]) for row in trace.rows().values()} == {
        ("norm", 2 * (2 * T * H + H)),
        ("norm", 2 * (3 * T * H + 2 * H)),
    }


EXPERTS = [X, *[tensor(F, H)] * 4, *[tensor(0)] * 4]


@pytest.mark.parametrize(("fprop", "dgrad", "wgrad"), [("tn", "nn", "nt"), ("fp8",) * 3, ("fp8", "fp8", "fp8_32")])
def test_experts_share_one_pseudo_op_for_each_product(trace, fprop, dgrad, wgrad):
    def three_of_four(kernel):
        return " ".join(f"{kernel}@{stream}" for stream in (21, 22, 23))

    trace.forward_op("_GroupedLinear", EXPERTS, three_of_four(fprop))
    trace.backward_op("_GroupedLinear", tensor(T, F), f"{three_of_four(dgrad)} {three_of_four(wgrad)}")

    assert trace.gemms() == {
        "_GroupedLinear_yfwd_mm": (T, F, H),
        "_GroupedLinearBackward_xgrad_mm": (T, H, F),
        "_GroupedLinearBackward_wgrad_mm": (F, H, T),
    }
    size = 2 if fprop == "tn" else 1
    assert trace.rows()["_GroupedLinear_yfwd_mm"]["bytes"] == size * (T * H + 3 * F * H) + 2 * T * F


def test_one_fp8_gradient_of_the_experts_is_not_taken_for_two(trace):
    trace.forward_op("_GroupedLinear", EXPERTS, "fp8 fp8 fp8 fp8")
    trace.backward_op("_GroupedLinear", tensor(T, F), "fp8 fp8 fp8 fp8")

    assert trace.gemms() == {"_GroupedLinear_yfwd_mm": (T, F, H), "_GroupedLinearBackward_mm": None}
