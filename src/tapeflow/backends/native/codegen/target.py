"""The instruction sets that code can be generated for."""

from typing import NamedTuple


class Target(NamedTuple):
    name: str
    triple: str
    cpu: str
    # How many float32 values a vector register holds, and how many such registers there are.
    lanes: int
    registers: int
    # The CPU flags without which its code cannot run.
    needs: tuple[str, ...]
    features: str = ""

    @property
    def tile_vectors(self) -> int:
        """The width of the tile that suits the registers best: 4 if there are 32, and 2 if 16."""
        return self.registers // 8

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_wasm(self) -> bool:
        return self.triple.startswith("wasm32")

    @property
    def word_bytes(self) -> int:
        """The size of an address, of an index, and of a word in a step table."""
        return 4 if self.is_wasm else 8

    @property
    def is_windows(self) -> bool:
        return "-windows" in self.triple


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
_AVX512 = ("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

# Widest first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512", _X86, "x86-64-v4", 16, 32, _AVX512),
        Target("avx2", _X86, "x86-64-v3", 8, 16, ("avx2", "fma", "bmi2")),
        Target("sse", _X86, "x86-64", 4, 16, ()),
        Target("neon", _ARM, "generic", 4, 32, ()),
    )
}

# V8 on x86 has about 14 vector registers to give out. Larger tiles than for 13 spill.
_WASM_FEATURES = "+simd128,+atomics,+bulk-memory,+nontrapping-fptoint,+sign-ext,+mutable-globals"
WASM = Target("wasm", "wasm32-unknown-unknown", "mvp", 4, 13, (), _WASM_FEATURES)
# It has a multiply-add, and otherwise runs the same plans.
WASM_RELAXED = WASM._replace(name="wasm-relaxed", features=f"{_WASM_FEATURES},+relaxed-simd")


def targets_for(triple: str) -> list[Target]:
    """Return the instruction sets of the system that LLVM names so, widest first."""
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    if "-windows" in triple:
        # LLVM's loader aborts on Windows's own object format, and only x86-64 can have ELF there.
        if architecture != "x86_64":
            return []
        triple += "-elf"
    family = [x for x in TARGETS.values() if x.triple.startswith(f"{architecture}-")]
    return [target._replace(triple=triple) for target in family]
