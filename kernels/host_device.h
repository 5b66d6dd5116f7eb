// Qualifier for functions that are compiled for both the host and the device.

#ifndef GEMMD_KERNELS_HOST_DEVICE_H_
#define GEMMD_KERNELS_HOST_DEVICE_H_

#ifdef __CUDACC__
#define GEMMD_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define GEMMD_HOST_DEVICE inline
#endif

#endif  // GEMMD_KERNELS_HOST_DEVICE_H_
