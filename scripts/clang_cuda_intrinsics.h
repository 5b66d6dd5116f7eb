// Declares the CUDA intrinsics that clang 22's headers lack, for clang-tidy.

#ifndef GEMMD_SCRIPTS_CLANG_CUDA_INTRINSICS_H_
#define GEMMD_SCRIPTS_CLANG_CUDA_INTRINSICS_H_

template <typename T>
__device__ void __stwb(T* address, T value);

#endif  // GEMMD_SCRIPTS_CLANG_CUDA_INTRINSICS_H_
