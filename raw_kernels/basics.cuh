// Names that every kernel uses.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;

#define DEVICE __device__ __forceinline__

// Blocks per multiprocessor. Four fill half of an H100's threads; other cards' compilers need more registers than that leaves.
#if __CUDA_ARCH__ == 900
#define BLOCKS 4
#else
#define BLOCKS 3
#endif

// threadIdx.x, read anew each time. Otherwise all that derives from it is hoisted out of the loops, and spills.
DEVICE unsigned thread() {
#ifdef __CUDACC_RTC__
    unsigned index;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
    return index;
#else
    return threadIdx.x;
#endif
}

DEVICE int byte_in(u32 word, int k) { return __byte_perm(word, 0, 0x4440 + k); }
DEVICE u32 to_byte(int value) { return max(min(value, 255), 0); }
