// The GPU's kernels, compiled for the host. Blocks run one after another, each on `threads` real threads.
#include <algorithm>
#include <barrier>
#include <bit>
#include <math.h>
#include <thread>
#include <vector>

#define __device__
#define __global__
#define __shared__ static
#define __int_as_float std::bit_cast<float>
using std::max, std::min;

struct Index {
    unsigned x, y, z;
};
static thread_local Index threadIdx, blockIdx;
static Index blockDim;
static std::barrier<> *block_barrier;
static void __syncthreads() { if (blockDim.x > 1) block_barrier->arrive_and_wait(); }
static void atomicAdd(int *sum, int value) { __atomic_fetch_add(sum, value, __ATOMIC_RELAXED); }

#include "kernels.cu"

extern "C" void launch(int is_cut, unsigned across, unsigned down, unsigned deep, unsigned threads, Number *given) {
    std::barrier<> barrier(threads);
    block_barrier = &barrier;
    blockDim = {threads, 1, 1};
    std::vector<std::jthread> running;
    for (unsigned thread = 0; thread < threads; thread++)
        running.emplace_back([=] {
            threadIdx = {thread, 0, 0};
            for (unsigned block = 0; block < across * down * deep; block++) {
                blockIdx = {block % across, block / across % down, block / across / down};
                if (is_cut)
                    cut_crops((Byte *)given[0], (float *)given[1], given[2], given[3], given[4], given[5]);
                else
                    score_maps((float *)given[0], (float *)given[1], (float *)given[2], given[3]);
                __syncthreads();
            }
        });
}
