// From raw pixels to a network's input, and from its maps to scores.
// Every step rounds to bytes where pillgate.imaging does, so that both give the same crop.

typedef unsigned char Byte;
typedef long long Number;  // every argument is 64 bits wide, so that any bindings can pass it

constexpr int WINDOW = 56;  // the most pixels of a patch, each way, that one block can hold
constexpr int MOST_THREADS = 256;
constexpr int LARGEST_TILE = 16;
constexpr int ABSENT = -1;
constexpr int TAP_BITS = 8;

// One tablet. staging.py has the same fields. Offsets are in bytes, from the first job.
struct Job {
    float to_patch[6];  // the affine map from the crop
    float backdrop[3], mean[3], deviation[3];
    int rows, columns, channels;
    int red_row, red_column;  // in a Bayer cell, or ABSENT
    int table_rows;           // dark and gains repeat after so many
    int reach;                // of the blur, each way
    int raw, dark, gains, taps, weight;
    int sums;  // of each row of the crop, which the kernel adds to
};

struct Range {
    int first, last;
    __device__ int size() const { return last - first + 1; }
    __device__ Range grown(int by, int limit) const { return {max(first - by, 0), min(last + by, limit - 1)}; }
};

struct Area {
    Range x, y;
    __device__ int size() const { return x.size() * y.size(); }
    __device__ int column(int place) const { return x.first + place % x.size(); }
    __device__ int row(int place) const { return y.first + place / x.size(); }
    __device__ Area grown(int by, const Job &job) const {
        return {x.grown(by, job.columns), y.grown(by, job.rows)};
    }
};

// The part of a patch that a block holds, addressed by the patch's own rows and columns.
template <typename Level>
struct Window {
    Level *levels;
    int top, left;
    __device__ Level &at(int row, int column, int channel) const {
        return levels[((row - top) * WINDOW + column - left) * 3 + channel];
    }
};

__device__ inline int clamped(int place, int size) { return min(max(place, 0), size - 1); }

__device__ inline int mirrored(int place, int size) {
    while (size > 1 && (place < 0 || place >= size)) place = place < 0 ? -place : 2 * (size - 1) - place;
    return size > 1 ? place : 0;
}

__device__ inline Byte to_byte(float level) { return (Byte)fminf(fmaxf(rintf(level), 0.0f), 255.0f); }

__device__ inline Byte evened(const Job &job, const Byte *staged, int row, int column, int channel) {
    int level = staged[job.raw + (row * job.columns + column) * job.channels + channel];
    int entry = (row % job.table_rows * job.columns + column) * job.channels + channel;
    if (job.dark != ABSENT) level = max(level - staged[job.dark + entry], 0);
    return job.gains == ABSENT ? level : to_byte(level * ((const float *)(staged + job.gains))[entry]);
}

// Malvar, He and Cutler (2004).
__device__ inline void demosaic(const Job &job, Window<Byte> even, int row, int column, Window<Byte> rgb) {
    if (job.red_row == ABSENT) {
        for (int colour = 0; colour < 3; colour++)
            rgb.at(row, column, colour) = even.at(row, column, colour % job.channels);
        return;
    }
    auto near = [&](int down, int across) -> int {
        return even.at(mirrored(row + down, job.rows), mirrored(column + across, job.columns), 0);
    };
    int own = near(0, 0), corners = near(-1, -1) + near(-1, 1) + near(1, -1) + near(1, 1);
    int beside = near(0, -1) + near(0, 1), far_beside = near(0, -2) + near(0, 2);
    int above = near(-1, 0) + near(1, 0), far_above = near(-2, 0) + near(2, 0);
    bool in_red_row = row % 2 == job.red_row, in_red_column = column % 2 == job.red_column;
    int of_this_row, green, of_next_row;  // in sixteenths
    if (in_red_row == in_red_column) {
        of_this_row = 16 * own;
        green = 8 * own + 4 * (beside + above) - 2 * (far_beside + far_above);
        of_next_row = 12 * own + 4 * corners - 3 * (far_beside + far_above);
    } else {
        of_this_row = 10 * own + 8 * beside - 2 * (corners + far_beside) + far_above;
        green = 16 * own;
        of_next_row = 10 * own + 8 * above - 2 * (corners + far_above) + far_beside;
    }
    rgb.at(row, column, in_red_row ? 0 : 2) = to_byte(of_this_row / 16.0f);
    rgb.at(row, column, 1) = to_byte(green / 16.0f);
    rgb.at(row, column, in_red_row ? 2 : 0) = to_byte(of_next_row / 16.0f);
}

// Along rows and then columns, in fixed point. The result replaces `rgb` within `wanted`.
__device__ inline void blur(
    const Job &job, const int *taps, Area wanted, Window<Byte> rgb, Window<unsigned short> sums) {
    Area tall = {wanted.x, wanted.y.grown(job.reach, job.rows)};
    for (int place = threadIdx.x; place < 3 * tall.size(); place += blockDim.x) {
        int row = tall.row(place / 3), column = tall.column(place / 3), sum = 0;
        for (int step = -job.reach; step <= job.reach; step++)
            sum += taps[job.reach + step] * rgb.at(row, mirrored(column + step, job.columns), place % 3);
        sums.at(row, column, place % 3) = sum;
    }
    __syncthreads();
    for (int place = threadIdx.x; place < 3 * wanted.size(); place += blockDim.x) {
        int row = wanted.row(place / 3), column = wanted.column(place / 3), sum = 1 << (2 * TAP_BITS - 1);
        for (int step = -job.reach; step <= job.reach; step++)
            sum += taps[job.reach + step] * sums.at(mirrored(row + step, job.rows), column, place % 3);
        rgb.at(row, column, place % 3) = sum >> (2 * TAP_BITS);
    }
    __syncthreads();
}

// Keys' cubic (1981) with a = -3/4.
__device__ inline float cubic(float distance) {
    float d = fabsf(distance);
    return d <= 1 ? (1.25f * d - 2.25f) * d * d + 1 : -0.75f * (d - 1) * (d - 2) * (d - 2);
}

__device__ inline float in_patch(const Job &job, int axis, int row, int column) {
    const float *map = job.to_patch + 3 * axis;
    return fmaf(map[0], (float)column, fmaf(map[1], (float)row, map[2]));
}

// The pixels of the patch that a tile's samples read, along one axis.
__device__ inline Range sampled(const Job &job, int axis, Area tile, int size) {
    float a = in_patch(job, axis, tile.y.first, tile.x.first), b = in_patch(job, axis, tile.y.first, tile.x.last);
    float c = in_patch(job, axis, tile.y.last, tile.x.first), d = in_patch(job, axis, tile.y.last, tile.x.last);
    int least = (int)floorf(fminf(fminf(a, b), fminf(c, d))), most = (int)floorf(fmaxf(fmaxf(a, b), fmaxf(c, d)));
    return {clamped(least - 1, size), clamped(most + 2, size)};
}

__device__ inline void sample(const Job &job, Window<Byte> rgb, int row, int column, float levels[3]) {
    float x = in_patch(job, 0, row, column), y = in_patch(job, 1, row, column);
    int left = (int)floorf(x) - 1, top = (int)floorf(y) - 1;
    levels[0] = levels[1] = levels[2] = 0;
    for (int down = 0; down < 4; down++)
        for (int across = 0; across < 4; across++) {
            float share = cubic(y - (top + down)) * cubic(x - (left + across));
            int at_row = clamped(top + down, job.rows), at_column = clamped(left + across, job.columns);
            for (int colour = 0; colour < 3; colour++) levels[colour] += share * rgb.at(at_row, at_column, colour);
        }
}

// A block makes one square tile of one crop, and the grid's depth is the batch. Crops past `count` pad it.
extern "C" __global__ void cut_crops(
    Byte *staged, float *pictures, Number count, Number height, Number width, Number tile_px) {
    __shared__ Byte even_levels[WINDOW * WINDOW * 3], rgb_levels[WINDOW * WINDOW * 3];
    __shared__ unsigned short sum_levels[WINDOW * WINDOW * 3];
    __shared__ int row_sums[LARGEST_TILE];
    int side = (int)tile_px, left = blockIdx.x * side, top = blockIdx.y * side, plane = (int)(height * width);
    Area tile = {{left, min(left + side, (int)width) - 1}, {top, min(top + side, (int)height) - 1}};
    float *picture = pictures + (Number)blockIdx.z * 3 * plane;
    auto fill = [&](float value) {
        for (int place = threadIdx.x; place < 3 * tile.size(); place += blockDim.x)
            picture[place % 3 * plane + tile.row(place / 3) * width + tile.column(place / 3)] = value;
    };
    if (blockIdx.z >= count) return fill(0);

    const Job job = ((const Job *)staged)[blockIdx.z];
    Area wanted = {sampled(job, 0, tile, job.columns), sampled(job, 1, tile, job.rows)};
    Area coloured = wanted.grown(job.reach, job), held = coloured.grown(2, job);
    if (held.x.size() > WINDOW || held.y.size() > WINDOW) return fill(__int_as_float(0x7fc00000));
    Window<Byte> even = {even_levels, held.y.first, held.x.first}, rgb = {rgb_levels, even.top, even.left};

    for (int row = threadIdx.x; row < side; row += blockDim.x) row_sums[row] = 0;
    for (int place = threadIdx.x; place < held.size(); place += blockDim.x) {
        int row = held.row(place), column = held.column(place);
        for (int channel = 0; channel < job.channels; channel++)
            even.at(row, column, channel) = evened(job, staged, row, column, channel);
    }
    __syncthreads();
    for (int place = threadIdx.x; place < coloured.size(); place += blockDim.x)
        demosaic(job, even, coloured.row(place), coloured.column(place), rgb);
    __syncthreads();
    if (job.reach) blur(job, (const int *)(staged + job.taps), wanted, rgb, {sum_levels, even.top, even.left});

    for (int place = threadIdx.x; place < tile.size(); place += blockDim.x) {
        int row = tile.row(place), column = tile.column(place), at = row * (int)width + column, sum = 0;
        float kept = job.weight == ABSENT ? 1 : staged[job.weight + at] * (1 / 255.0f), levels[3];
        sample(job, rgb, row, column, levels);
        for (int colour = 0; colour < 3; colour++) {
            Byte level = to_byte(kept * to_byte(levels[colour]) + (1 - kept) * job.backdrop[colour]);
            picture[colour * plane + at] = (level - job.mean[colour]) / job.deviation[colour];
            sum += level;
        }
        atomicAdd(row_sums + row - top, sum);
    }
    __syncthreads();
    for (int row = threadIdx.x; row < tile.y.size(); row += blockDim.x)
        atomicAdd((int *)(staged + job.sums) + top + row, row_sums[row]);
}

// Unlike fmaxf, this keeps a NaN.
__device__ inline float worse(float a, float b) { return a > b || a != a ? a : b; }

// A block scores one map, and keeps a copy of it, since the next batch will overwrite the network's own.
extern "C" __global__ void score_maps(const float *maps, float *kept, float *scores, Number cells) {
    __shared__ float worst[MOST_THREADS];
    Number first = blockIdx.x * cells;
    float mine = maps[first];
    for (Number cell = first + threadIdx.x; cell < first + cells; cell += blockDim.x)
        mine = worse(mine, kept[cell] = maps[cell]);
    worst[threadIdx.x] = mine;
    __syncthreads();
    if (threadIdx.x) return;
    for (unsigned other = 1; other < blockDim.x; other++) mine = worse(mine, worst[other]);
    scores[blockIdx.x] = mine;
}
