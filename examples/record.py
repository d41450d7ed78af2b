"""Record five training steps of a small transformer, the way that `tl` likes a trace best.

    python examples/record.py transformer.json.gz
    tl analyze transformer.json.gz
    python examples/record.py fused.json.gz --fused

It runs on a GPU if there is one, and otherwise on the CPU:

    device  dtype  batch  tokens  width  heads  hidden  vocabulary  layers
    CPU     fp32       2      64    128      4     512        1000       2
    GPU     bf16       8    1024   1024     16    4096       32000       4

Each layer has causal attention and four linear maps: width -> 3 * width, width -> width, width -> hidden and
hidden -> width. A last one, width -> vocabulary, gives the scores. All have `batch * tokens` rows, and the backward
pass computes both gradients of each. So the GEMM FLOPs of one step are

    3 * 2 * batch * tokens * (layers * (4 * width**2 + 2 * width * hidden) + width * vocabulary)

Attention and the RMS norm are written out, as in many models. `--fused` uses PyTorch's own attention instead.
The recorded steps are 3 to 7.
"""

import argparse
import gzip
import json
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.profiler import profile, schedule

WAIT, WARM_UP, RECORDED = 1, 2, 5
FOLDERS = re.compile(r"\A(?:[A-Za-z]:)?/.*/(?=[^/]+\(\d+\): )")


@dataclass(frozen=True)
class Sizes:
    batch: int
    tokens: int
    width: int
    heads: int
    hidden: int
    vocabulary: int
    layers: int


ON_CPU = Sizes(batch=2, tokens=64, width=128, heads=4, hidden=512, vocabulary=1000, layers=2)
ON_GPU = Sizes(batch=8, tokens=1024, width=1024, heads=16, hidden=4096, vocabulary=32000, layers=4)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        return self.weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, sizes: Sizes, fused: bool) -> None:
        super().__init__()
        self.heads, self.fused = sizes.heads, fused
        self.register_buffer("future", torch.ones(sizes.tokens, sizes.tokens, dtype=torch.bool).triu(1))
        self.qkv = nn.Linear(sizes.width, 3 * sizes.width)
        self.out = nn.Linear(sizes.width, sizes.width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.fused:
            mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        else:
            scores = q @ k.transpose(-1, -2) * q.shape[-1] ** -0.5
            mixed = scores.masked_fill(self.future, -torch.inf).softmax(-1) @ v
        result: Tensor = self.out(mixed.transpose(1, 2).flatten(2))
        return result


class Block(nn.Module):
    def __init__(self, sizes: Sizes, fused: bool) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = RMSNorm(sizes.width), RMSNorm(sizes.width)
        self.attention = Attention(sizes, fused)
        self.mlp = nn.Sequential(nn.Linear(sizes.width, sizes.hidden), nn.GELU(), nn.Linear(sizes.hidden, sizes.width))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        result: Tensor = x + self.mlp(self.mlp_norm(x))
        return result


class Transformer(nn.Sequential):
    def __init__(self, sizes: Sizes, fused: bool = True) -> None:
        super().__init__(
            nn.Embedding(sizes.vocabulary, sizes.width),
            *(Block(sizes, fused) for _ in range(sizes.layers)),
            RMSNorm(sizes.width),
            nn.Linear(sizes.width, sizes.vocabulary, bias=False),
        )


def record(path: Path, fused: bool) -> None:
    on_gpu = torch.cuda.is_available()
    sizes, device, dtype = (ON_GPU, "cuda", torch.bfloat16) if on_gpu else (ON_CPU, "cpu", torch.float32)
    torch.manual_seed(0)
    model = Transformer(sizes, fused).to(device, dtype)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    text = torch.randint(sizes.vocabulary, (sizes.batch, sizes.tokens + 1), device=device)
    tokens, targets = text[:, :-1].contiguous(), text[:, 1:].flatten()

    with profile(
        schedule=schedule(wait=WAIT, warmup=WARM_UP, active=RECORDED, repeat=1),
        record_shapes=True,  # for FLOPs and bytes
        with_stack=True,  # for modules and source lines
        on_trace_ready=lambda profiler: save(profiler, path),
    ) as profiler:
        for step in range(WAIT + WARM_UP + RECORDED):
            functional.cross_entropy(model(tokens).flatten(0, 1), targets).backward()
            optimizer.step()
            optimizer.zero_grad()
            if on_gpu and step == WAIT + WARM_UP - 1:
                torch.cuda.synchronize()  # or kernels still queued would be recorded without their launches
            profiler.step()


def save(profiler: profile, path: Path) -> None:
    """Leaves out the host's name and folders, so that the trace can be shared."""
    with TemporaryDirectory() as folder:
        raw = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(raw))
        trace = json.loads(raw.read_bytes())
    for key in ("host_name", "traceName"):
        trace.pop(key, None)
    for event in trace["traceEvents"]:
        if event.get("cat") == "python_function":
            event["name"] = FOLDERS.sub("", event["name"])
    text = json.dumps(trace).encode()
    path.write_bytes(gzip.compress(text, mtime=0) if path.suffix == ".gz" else text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Record five training steps of a small transformer.")
    parser.add_argument("output", type=Path, help="the trace to write, as .json or .json.gz")
    parser.add_argument("--fused", action="store_true", help="use scaled_dot_product_attention")
    options = parser.parse_args()
    record(options.output, options.fused)
