"""Synthetic TE layers. Their kernels come in the order in which TE's source launches them."""

import pytest
from model_costs import ops_table

from tracelens_core.testing import TraceBuilder

# A short word for each kernel. `tn`, `nn` and `nt` are bf16 GEMMs of that layout.
KERNELS = {
    **{layout: f"nvjet_tst_128x256_64x4_2x1_v_bz_coopA_{layout.upper()}T" for layout in ("tn", "nn", "nt")},
    "nt32": "nvjet_tss_128x256_64x4_2x1_v_badd_coopA_NTN",
    "fp8": "nvjet_qqtst_128x128_128x6_2x1_v_bz_coopA_TNT",
    "fp8_32": "Cijk_Alik_Bljk_F8B8SS_BH_Bias_HA_S_SAB_SAV_UserArgs_MT256x128x128",
    "nvfp4": "nvjet_sm100_ootst_128x128_256x7_2x2_2cta_v_bz_Avec16UE4M3_Bvec16UE4M3_TNT",
    "splitk": "void cublasLt::splitKreduce_kernel<32, 16, int, float, __nv_bfloat16, float>()",
    "bgrad": "void cublasLt::epilogue::impl::globalKernelBgradAB_v1<16, 16, __nv_bfloat16>()",
    "norm": "void transformer_engine::normalization::ln_fwd_tuned_kernel<__nv_bfloat16>()",
    "dnorm": "void transformer_engine::normalization::ln_bwd_tuned_kernel<__nv_bfloat16>()",
    "act": "void transformer_engine::gated_act_kernel<16, true, float, &transformer_engine::silu<float, float>>()",
    "cast": "void transformer_engine::detail::cast_transpose_general_kernel<4ul, 4ul, __nv_bfloat16, __nv_fp8_e4m3>()",
    "amax": "void transformer_engine::(anonymous namespace)::amax_kernel<16, true, __nv_bfloat16>()",
    "ring": "kuserbuffers_pushrecv(int, int, int, int, int*, int*, int)",
    "ub_scatter": "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop_stride<4>()",
    "gather": "ncclDevKernel_AllGather_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
    "scatter": "ncclDevKernel_ReduceScatter_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)",
}


def options(settings):
    return {"plugins": ("te_v2",), "settings": {f"te_v2.{key}": value for key, value in settings.items()}}


class TeTrace(TraceBuilder):
    def launch(self, words):
        """`tn@21` runs on stream 21, and `gather/4` over four ranks."""
        for word in words.split():
            word, _, ranks = word.partition("/")
            word, _, stream = word.partition("@")
            if word == "memset":
                self.memset()
            else:
                args = {"Group size": int(ranks)} if ranks else {}
                self.kernel(KERNELS.get(word, word), stream=int(stream or 7), **args)

    def forward_op(self, name, inputs, words, sequence=1):
        with self.op(name, *inputs, sequence=sequence):
            self.launch(words)

    def backward_op(self, name, gradient, words, sequence=1):
        with self.backward(f"{name}Backward", gradient, sequence=sequence):
            self.launch(words)

    def report(self, **settings):
        return self.analyze(**options(settings))

    def rows(self, **settings):
        """The rows of `ops` by name, which must be distinct, with None for unknown."""
        ops = ops_table(self, **options(settings)).query("category != 'communication'")
        return ops.astype(object).where(ops.notna(), None).set_index("name").to_dict("index")

    def gemms(self, **settings):
        """The M, N and K of each GEMM row."""
        rows = self.rows(**settings).items()
        return {name: row["m"] and (row["m"], row["n"], row["k"]) for name, row in rows if row["category"] == "gemm"}

    def notices(self):
        return {notice.code: notice.message for notice in self.report().notices}


@pytest.fixture
def trace():
    return TeTrace()


@pytest.fixture(scope="session")
def new_trace():
    return TeTrace
