// Wrappers of mma.sync and wgmma. Except for f64, one instruction consumes a
// k-block: 32 bytes along K.
//
// All kernels use one accumulator layout. A warp holds 16 rows. For each 8
// columns, lane i holds four accumulators: rows i / 4 and i / 4 + 8, each at
// columns 2 * (i % 4) and 2 * (i % 4) + 1.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_PTX_MMA_CUH_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_PTX_MMA_CUH_

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/primitives/mma_type.h"

namespace gemmd::cuda::ptx {

#define GEMMD_MMA(shape_and_types, constraint)                                \
  asm("mma.sync.aligned." shape_and_types                                     \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"      \
      : constraint(accumulators[0]), constraint(accumulators[1]),             \
        constraint(accumulators[2]), constraint(accumulators[3])              \
      : "r"(mma_a.x), "r"(mma_a.y), "r"(mma_a.z), "r"(mma_a.w), "r"(mma_b.x), \
        "r"(mma_b.y))

// A warp-level m16n8 MMA, with four accumulators per lane.
template <MmaType kMmaType, typename ElementAccumulator>
__device__ void Mma(ElementAccumulator* accumulators, uint4 mma_a,
                    uint2 mma_b) {
  if constexpr (kMmaType == MmaType::kBF16) {
    GEMMD_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kMmaType == MmaType::kF16) {
    GEMMD_MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else if constexpr (kMmaType == MmaType::kTF32) {
    GEMMD_MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else {
    static_assert(kMmaType == MmaType::kI8);
    GEMMD_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  }
}

// A lane's 4 of the 16 elements along K of one row of a k-tile.
struct F64Fragment {
  double values[4];
};

// An m16n8 f64 MMA over a whole k-tile. `a_top` holds rows 0 to 7 and
// `a_bottom` rows 8 to 15.
__device__ inline void Mma(double* accumulators, const F64Fragment& a_top,
                           const F64Fragment& a_bottom,
                           const F64Fragment& mma_b) {
  const double *top = a_top.values, *bottom = a_bottom.values,
               *b = mma_b.values;
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, "
      "{%4, %5, %6, %7, %8, %9, %10, %11}, {%12, %13, %14, %15}, "
      "{%0, %1, %2, %3};"
      : "+d"(accumulators[0]), "+d"(accumulators[1]), "+d"(accumulators[2]),
        "+d"(accumulators[3])
      : "d"(top[0]), "d"(bottom[0]), "d"(top[1]), "d"(bottom[1]), "d"(top[2]),
        "d"(bottom[2]), "d"(top[3]), "d"(bottom[3]), "d"(b[0]), "d"(b[1]),
        "d"(b[2]), "d"(b[3]));
#else
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, "
        "{%0, %1};"
        : "+d"(accumulators[i % 2 * 2]), "+d"(accumulators[i % 2 * 2 + 1])
        : "d"(i % 2 == 0 ? top[i / 2] : bottom[i / 2]), "d"(b[i / 2]));
  }
#endif
}

// The remaining instructions require sm_90a.

// Orders this warp's register writes before subsequent wgmma instructions.
__device__ inline void FenceWgmma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ inline void CommitWgmmaGroup() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most kPendingGroupCount of this warp's groups are pending.
template <int kPendingGroupCount>
__device__ void WaitWgmmaGroup() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPendingGroupCount)
               : "memory");
}

// Prevents the compiler from moving accumulator reads above WaitWgmmaGroup().
template <typename ElementAccumulator, int kElementCount>
__device__ void FenceOperand(
    ElementAccumulator (&accumulators)[kElementCount]) {
#pragma unroll
  for (ElementAccumulator& value : accumulators) {
    if constexpr (std::is_integral_v<ElementAccumulator>) {
      asm volatile("" : "+r"(value)::"memory");
    } else {
      asm volatile("" : "+f"(value)::"memory");
    }
  }
}

// Prevents the compiler from computing a register operand after FenceWgmma().
__device__ inline void FenceOperand(uint4& fragment) {
  asm volatile(""
               : "+r"(fragment.x), "+r"(fragment.y), "+r"(fragment.z),
                 "+r"(fragment.w)::"memory");
}

// Selects the wgmma instruction. kF32 is bf16 with operand A in registers.
struct WgmmaVariant {
  MmaType mma_type;
  bool is_a_mn_major = false;  // 16-bit types only.
  bool is_b_mn_major = false;
};

struct WgmmaInputs {
  uint64_t mma_a;  // Shared memory matrix descriptors.
  uint64_t mma_b;
  int scale_d;       // 0 overwrites the accumulators.
  uint4 a_fragment;  // Operand A for kF32.
};

// The type suffix and the trailing operands of the instruction, which nvcc
// inserts through "C" constraints.
template <WgmmaVariant kVariant, MmaType = kVariant.mma_type>
struct WgmmaAsmStrings {
  static constexpr char kTypes[] = "k16.f32.bf16.bf16";
  static constexpr char kOptions[] = {',', '1',
                                      ',', '1',
                                      ',', '0' + kVariant.is_a_mn_major,
                                      ',', '0' + kVariant.is_b_mn_major,
                                      0};
};
template <WgmmaVariant kVariant>
struct WgmmaAsmStrings<kVariant, MmaType::kF16>
    : WgmmaAsmStrings<kVariant, MmaType::kBF16> {
  static constexpr char kTypes[] = "k16.f32.f16.f16";
};
template <WgmmaVariant kVariant>
struct WgmmaAsmStrings<kVariant, MmaType::kF32>
    : WgmmaAsmStrings<kVariant, MmaType::kBF16> {
  static constexpr char kOptions[] = ",1,1,0";
};
template <WgmmaVariant kVariant>
struct WgmmaAsmStrings<kVariant, MmaType::kTF32> {
  static constexpr char kTypes[] = "k8.f32.tf32.tf32";
  static constexpr char kOptions[] = ",1,1";
};
template <WgmmaVariant kVariant>
struct WgmmaAsmStrings<kVariant, MmaType::kF8>
    : WgmmaAsmStrings<kVariant, MmaType::kTF32> {
  static constexpr char kTypes[] = "k32.f32.e4m3.e4m3";
};
template <WgmmaVariant kVariant>
struct WgmmaAsmStrings<kVariant, MmaType::kI8> {
  static constexpr char kTypes[] = "k32.s32.s8.s8";
  static constexpr char kOptions[] = " ";
};

// An asm statement must name each accumulator register. The inputs are declared
// read-write, so that they precede the accumulators and their operand numbers
// do not depend on mma_n.
// clang-format off
#define GEMMD_BIND_8(constraint, i)                                            \
  constraint(accumulators[i]), constraint(accumulators[i + 1]),                \
  constraint(accumulators[i + 2]), constraint(accumulators[i + 3]),            \
  constraint(accumulators[i + 4]), constraint(accumulators[i + 5]),            \
  constraint(accumulators[i + 6]), constraint(accumulators[i + 7])
#define GEMMD_REGS_16 "%7,%8,%9,%10,%11,%12,%13,%14"
#define GEMMD_REGS_32 GEMMD_REGS_16 ",%15,%16,%17,%18,%19,%20,%21,%22"
#define GEMMD_REGS_48 GEMMD_REGS_32 ",%23,%24,%25,%26,%27,%28,%29,%30"
#define GEMMD_REGS_64 GEMMD_REGS_48 ",%31,%32,%33,%34,%35,%36,%37,%38"
#define GEMMD_REGS_80 GEMMD_REGS_64 ",%39,%40,%41,%42,%43,%44,%45,%46"
#define GEMMD_REGS_96 GEMMD_REGS_80 ",%47,%48,%49,%50,%51,%52,%53,%54"
#define GEMMD_REGS_112 GEMMD_REGS_96 ",%55,%56,%57,%58,%59,%60,%61,%62"
#define GEMMD_REGS_128 GEMMD_REGS_112 ",%63,%64,%65,%66,%67,%68,%69,%70"
#define GEMMD_REGS_144 GEMMD_REGS_128 ",%71,%72,%73,%74,%75,%76,%77,%78"
#define GEMMD_REGS_160 GEMMD_REGS_144 ",%79,%80,%81,%82,%83,%84,%85,%86"
#define GEMMD_REGS_176 GEMMD_REGS_160 ",%87,%88,%89,%90,%91,%92,%93,%94"
#define GEMMD_REGS_192 GEMMD_REGS_176 ",%95,%96,%97,%98,%99,%100,%101,%102"
#define GEMMD_REGS_208 GEMMD_REGS_192 ",%103,%104,%105,%106,%107,%108,%109,%110"
#define GEMMD_REGS_224 GEMMD_REGS_208 ",%111,%112,%113,%114,%115,%116,%117,%118"
#define GEMMD_REGS_240 GEMMD_REGS_224 ",%119,%120,%121,%122,%123,%124,%125,%126"
#define GEMMD_REGS_256 GEMMD_REGS_240 ",%127,%128,%129,%130,%131,%132,%133,%134"
#define GEMMD_BIND_N16(c) GEMMD_BIND_8(c, 0)
#define GEMMD_BIND_N32(c) GEMMD_BIND_N16(c), GEMMD_BIND_8(c, 8)
#define GEMMD_BIND_N48(c) GEMMD_BIND_N32(c), GEMMD_BIND_8(c, 16)
#define GEMMD_BIND_N64(c) GEMMD_BIND_N48(c), GEMMD_BIND_8(c, 24)
#define GEMMD_BIND_N80(c) GEMMD_BIND_N64(c), GEMMD_BIND_8(c, 32)
#define GEMMD_BIND_N96(c) GEMMD_BIND_N80(c), GEMMD_BIND_8(c, 40)
#define GEMMD_BIND_N112(c) GEMMD_BIND_N96(c), GEMMD_BIND_8(c, 48)
#define GEMMD_BIND_N128(c) GEMMD_BIND_N112(c), GEMMD_BIND_8(c, 56)
#define GEMMD_BIND_N144(c) GEMMD_BIND_N128(c), GEMMD_BIND_8(c, 64)
#define GEMMD_BIND_N160(c) GEMMD_BIND_N144(c), GEMMD_BIND_8(c, 72)
#define GEMMD_BIND_N176(c) GEMMD_BIND_N160(c), GEMMD_BIND_8(c, 80)
#define GEMMD_BIND_N192(c) GEMMD_BIND_N176(c), GEMMD_BIND_8(c, 88)
#define GEMMD_BIND_N208(c) GEMMD_BIND_N192(c), GEMMD_BIND_8(c, 96)
#define GEMMD_BIND_N224(c) GEMMD_BIND_N208(c), GEMMD_BIND_8(c, 104)
#define GEMMD_BIND_N240(c) GEMMD_BIND_N224(c), GEMMD_BIND_8(c, 112)
#define GEMMD_BIND_N256(c) GEMMD_BIND_N240(c), GEMMD_BIND_8(c, 120)

#define GEMMD_WGMMA(mma_n, constraint, a_operand, types_text, options_text)    \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %2, 0;\n"                 \
      "wgmma.mma_async.sync.aligned.m64n" #mma_n types_text                    \
      " {" GEMMD_REGS_##mma_n "}, " a_operand ", %1, add"                      \
      options_text ";\n}"                                                      \
      : "+l"(inputs.mma_a), "+l"(inputs.mma_b), "+r"(inputs.scale_d),          \
        "+r"(inputs.a_fragment.x), "+r"(inputs.a_fragment.y),                  \
        "+r"(inputs.a_fragment.z), "+r"(inputs.a_fragment.w),                  \
        GEMMD_BIND_N##mma_n(constraint)                                        \
      : "C"(AsmStrings::kTypes), "C"(AsmStrings::kOptions))

#define GEMMD_IF_MMA_N(mma_n, types, options)                                  \
  if constexpr (2 * kElementCount != mma_n) {                                  \
  } else if constexpr (kVariant.mma_type == MmaType::kI8) {                    \
    GEMMD_WGMMA(mma_n, "+r", "%0", types, options);                            \
  } else if constexpr (kVariant.mma_type == MmaType::kF32) {                   \
    GEMMD_WGMMA(mma_n, "+f", "{%3, %4, %5, %6}", types, options);              \
  } else {                                                                     \
    GEMMD_WGMMA(mma_n, "+f", "%0", types, options);                            \
  }

// Issues an asynchronous warpgroup MMA of 64 x (2 * kElementCount).
// `accumulators` must not be accessed before WaitWgmmaGroup().
template <WgmmaVariant kVariant, typename ElementAccumulator, int kElementCount>
__device__ void IssueWgmma(ElementAccumulator (&accumulators)[kElementCount],
                           WgmmaInputs inputs) {
  static_assert(kElementCount % 8 == 0 && kElementCount <= 128);
  using AsmStrings = WgmmaAsmStrings<kVariant>;
  GEMMD_IF_MMA_N(16, "%15", "%16")  GEMMD_IF_MMA_N(32, "%23", "%24")
  GEMMD_IF_MMA_N(48, "%31", "%32")  GEMMD_IF_MMA_N(64, "%39", "%40")
  GEMMD_IF_MMA_N(80, "%47", "%48")  GEMMD_IF_MMA_N(96, "%55", "%56")
  GEMMD_IF_MMA_N(112, "%63", "%64")  GEMMD_IF_MMA_N(128, "%71", "%72")
  GEMMD_IF_MMA_N(144, "%79", "%80")  GEMMD_IF_MMA_N(160, "%87", "%88")
  GEMMD_IF_MMA_N(176, "%95", "%96")  GEMMD_IF_MMA_N(192, "%103", "%104")
  GEMMD_IF_MMA_N(208, "%111", "%112")  GEMMD_IF_MMA_N(224, "%119", "%120")
  GEMMD_IF_MMA_N(240, "%127", "%128")  GEMMD_IF_MMA_N(256, "%135", "%136")
}
// clang-format on

}  // namespace gemmd::cuda::ptx

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_PTX_MMA_CUH_
