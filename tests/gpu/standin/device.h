// What CUDA C has without a header, for a kernel that `threads.cpp` runs.
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static
#define memcpy __builtin_memcpy

struct Index { unsigned x; };
extern Index threadIdx, blockIdx, gridDim;
void __syncthreads();
unsigned long long exchange(unsigned long long value, int distance);

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    unsigned long long word = 0;
    memcpy(&word, &value, sizeof value);
    word = exchange(word, distance);
    memcpy(&value, &word, sizeof value);
    return value;
}

template <class T> T atomicAdd(T *place, T value) {
    T old = *place;
    *place += value;
    return old;
}

struct Argument {
    long long value;
    operator long long() const { return value; }
    template <class T> operator T *() const { return (T *)value; }
};
