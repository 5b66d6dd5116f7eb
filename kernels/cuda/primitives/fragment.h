// The register array that the mainloops, epilogues and reductions operate on.

#ifndef GEMMD_KERNELS_CUDA_PRIMITIVES_FRAGMENT_H_
#define GEMMD_KERNELS_CUDA_PRIMITIVES_FRAGMENT_H_

namespace gemmd::cuda {

// An array in one thread's registers.
template <typename Element, int kElementCount>
struct alignas(sizeof(Element) * kElementCount % 16 == 0 ? 16 : sizeof(Element))
    Fragment {
  Element values[kElementCount];
};

}  // namespace gemmd::cuda

#endif  // GEMMD_KERNELS_CUDA_PRIMITIVES_FRAGMENT_H_
