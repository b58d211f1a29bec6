// The probabilistic snake. One block takes a snake through many steps: a curve has only a few thousand points and a
// step has a dozen stages, so barriers separate them where launches would cost more than the work.
// fastls/_backends/numpy/snake.py is the reference for each stage, and cuda/snake_solver.py generates the structs.
#include "bin_index.cuh"

// Consecutive segments that share a bounding box in the search for self-intersections.
constexpr int RUN = 16;

struct Point {
    double y, x;
    __device__ Point operator-(Point other) const { return {y - other.y, x - other.x}; }
    __device__ double cross(Point other) const { return y * other.x - x * other.y; }
    __device__ double norm() const { return sqrt(y * y + x * x); }
};

struct Curve {
    double *y, *x;
    int count;
    // Point `count` is the first again.
    __device__ Point operator[](int i) const { return i < count ? Point{y[i], x[i]} : Point{y[0], x[0]}; }
    __device__ void set(int i, Point point) const { y[i] = point.y, x[i] = point.x; }
};

struct Bounds {
    double top, left, bottom, right;
    __device__ void include(Point p) {
        top = minimum(top, p.y), left = minimum(left, p.x), bottom = maximum(bottom, p.y), right = maximum(right, p.x);
    }
    __device__ bool overlaps(Bounds other) const {
        return top <= other.bottom && other.top <= bottom && left <= other.right && other.left <= right;
    }
};

__device__ Bounds compute_bounds(Point a, Point b) {
    return {minimum(a.y, b.y), minimum(a.x, b.x), maximum(a.y, b.y), maximum(a.x, b.x)};
}

__device__ double round_for_summation(double term) { return rint(term * 65536) / 65536; }

// sums[i] = term(0) + ... + term(i - 1), for i up to and including count. term(i) may read sums[i + 1].
template <class T, class Term> __device__ void compute_prefix_sums(T* sums, int count, Term term) {
    __shared__ T warp_totals[32];
    const int items_per_thread = (count + blockDim.x - 1) / blockDim.x, lane = threadIdx.x % 32;
    const int begin = minimum<int>(threadIdx.x * items_per_thread, count), end = minimum(begin + items_per_thread, count);
    T own = 0;
    for (int i = begin; i < end; ++i) sums[i + 1] = own += term(i);
    for (int distance = 1; distance < 32; distance *= 2) {
        const T earlier = __shfl_up_sync(0xffffffffu, own, distance);
        if (lane >= distance) own += earlier;
    }
    if (lane == 31) warp_totals[threadIdx.x / 32] = own;
    T before = __shfl_up_sync(0xffffffffu, own, 1);
    if (lane == 0) before = 0;
    __syncthreads();
    for (unsigned warp = 0; warp < threadIdx.x / 32; ++warp) before += warp_totals[warp];
    for (int i = begin; i < end; ++i) sums[i + 1] += before;
    if (threadIdx.x == 0) sums[0] = 0;
    __syncthreads();
}

// Rasterise the curve by the even-odd rule, and update the histogram of the inside and the table of p_in - p_out.
// `crossed` is zero on entry and on exit. `changed` gets the index and the changed bits of each word that has any.
__device__ void update_inside(Snake& snake, Curve curve) {
    unsigned *const crossed = snake.crossing_bits, *const changed = snake.changed_words;
    __shared__ int changed_count;
    if (threadIdx.x == 0) changed_count = 0;
    FOR_BLOCK(i, curve.count) {
        const double y0 = curve[i].y / snake.row_spacing, x0 = curve[i].x / snake.column_spacing;
        const double y1 = curve[i + 1].y / snake.row_spacing, x1 = curve[i + 1].x / snake.column_spacing;
        for (int row = ceil(minimum(y0, y1)); row < maximum(y0, y1); ++row) {
            const int column = ceil(x0 + (row - y0) * ((x1 - x0) / (y1 - y0)));
            atomicXor(crossed + row * snake.words_per_row + column / 32, 1u << column % 32);
        }
    }
    __syncthreads();
    FOR_BLOCK(row, snake.bin_index.height) {
        unsigned carry = 0;
        for (unsigned word = row * snake.words_per_row; word < (row + 1) * snake.words_per_row; ++word) {
            unsigned bits = crossed[word];
            if (bits) crossed[word] = 0;
            for (int shift = 1; shift < 32; shift *= 2) bits ^= bits << shift;
            bits ^= carry;
            carry = int(bits) >> 31;
            if (const unsigned difference = bits ^ snake.inside_bits[word]) {
                const int slot = atomicAdd(&changed_count, 1);
                changed[2 * slot] = word, changed[2 * slot + 1] = difference, snake.inside_bits[word] = bits;
            }
        }
    }
    __syncthreads();
    // Four threads share a word: a horizontal part of the curve changes many of its bits.
    int moved_count = 0, area_change = 0;
    FOR_BLOCK(task, 4 * changed_count) {
        const unsigned word = changed[task / 4 * 2], row = word / unsigned(snake.words_per_row);
        for (unsigned left = changed[task / 4 * 2 + 1] & 0x11111111u << task % 4; left; left &= left - 1) {
            const int column = (word - row * snake.words_per_row) * 32 + __ffs(left) - 1;
            unsigned char& flips = snake.flips[row * snake.bin_index.width + column];
            const int before = flips, change = 1 - 2 * (before & 1);
            flips = before > MAX_COUNTED_FLIPS ? MAX_COUNTED_FLIPS : before + 1;
            add_pixel(snake.bin_index, snake.counts, get_row_start(snake.bin_index, row) + column, change);
            moved_count += before < MAX_COUNTED_FLIPS, area_change += change;
        }
    }
    moved_count = warp_reduce(moved_count, Sum()), area_change = warp_reduce(area_change, Sum());
    if (threadIdx.x % 32 == 0) add_count(&snake.moved_count, moved_count), add_count(snake.counts + snake.bin_index.size - 1, area_change);
    __syncthreads();
    const volatile Index* const counts = snake.counts;  // Atomic operations bypass the L1 cache.
#pragma unroll 4
    FOR_BLOCK(entry, snake.bin_index.size) snake.differences[entry] = compute_table_entry(snake.bin_index, counts, counts + snake.bin_index.size, entry);
    __syncthreads();
}

__device__ double interpolate_force(const Snake& snake, Point point) {
    const double y = clamp(point.y / snake.row_spacing, 0.0, snake.bin_index.height - 1.0);
    const double x = clamp(point.x / snake.column_spacing, 0.0, snake.bin_index.width - 1.0);
    const Index top = y, left = x;
    const Index bottom = minimum(top + 1, snake.bin_index.height - 1), right = minimum(left + 1, snake.bin_index.width - 1);
    const Index upper = get_row_start(snake.bin_index, top), lower = get_row_start(snake.bin_index, bottom);
    float values[4];
    average_table<4>(snake.bin_index, snake.differences, {upper + left, upper + right, lower + left, lower + right}, values);
    if (snake.prior) {
#pragma unroll
        for (int k = 0; k < 4; ++k)
            values[k] = combine_with_prior(values[k], snake.prior[(k / 2 ? bottom : top) * snake.bin_index.width + (k % 2 ? right : left)]);
    }
    const double down = y - top, across = x - left;
    return (values[0] * (1 - across) + values[1] * across) * (1 - down) +
           (values[2] * (1 - across) + values[3] * across) * down;
}

__device__ void move_along_normals(const Snake& snake, Curve curve, Curve out) {
    FOR_BLOCK(i, curve.count) {
        const Point point = curve[i], tangent = curve[i + 1] - curve[i ? i - 1 : curve.count - 1];
        const double scale = snake.phase.dt * interpolate_force(snake, point) / maximum(tangent.norm(), 1e-12);
        out.set(i, {point.y + tangent.x * scale, point.x - tangent.y * scale});
    }
    __syncthreads();
}

__device__ void smooth_curve(const Snake& snake, Curve curve, Curve out) {
    const int taps = snake.phase.tap_count;
    FOR_BLOCK(i, curve.count) {
        Point total = {0, 0};
        int source = (i + curve.count - taps / 2 % curve.count) % curve.count;
        for (int k = 0; k < taps; ++k, source = source + 1 < curve.count ? source + 1 : 0)
            total.y += curve.y[source] * snake.phase.taps[k], total.x += curve.x[source] * snake.phase.taps[k];
        out.set(i, total);
    }
    __syncthreads();
}

__device__ bool straddles(Point a, Point b, Point c, Point d) { return (b - a).cross(c - a) * (b - a).cross(d - a) < 0; }

// Returns `spare` with the points that remain. With no self-intersection, return the curve, or one point if it is inverted.
__device__ Curve remove_intersections(Curve curve, Curve spare, double* cumulative_area, int* votes, int* indices, Bounds* runs) {
    const int count = curve.count, run_count = (count + RUN - 1) / RUN;
    FOR_BLOCK(i, count + 1) votes[i] = 0;
    FOR_BLOCK(run, run_count) {
        Bounds bounds = compute_bounds(curve[run * RUN], curve[run * RUN + 1]);
        for (int i = 2; i <= RUN; ++i) bounds.include(curve[minimum(run * RUN + i, count)]);
        runs[run] = bounds;
    }
    compute_prefix_sums(cumulative_area, count, [&](int i) { return round_for_summation(curve[i].cross(curve[i + 1])); });
    bool crossed = false;
    FOR_BLOCK(i, count) {
        const Point a = curve[i], b = curve[i + 1];
        const Bounds own = compute_bounds(a, b);
        for (int run = (i + 2) / RUN; run < run_count; ++run) {
            if (!own.overlaps(runs[run])) continue;
            for (int j = maximum(run * RUN, i + 2); j < minimum(run * RUN + RUN, count); ++j) {
                const Point c = curve[j], d = curve[j + 1];
                if (!own.overlaps(compute_bounds(c, d)) || !straddles(a, b, c, d) || !straddles(c, d, a, b)) continue;
                const double between = cumulative_area[j] - cumulative_area[i + 1] + c.cross(b);
                const double rest = cumulative_area[count] - (cumulative_area[j + 1] - cumulative_area[i]) + a.cross(d);
                const int vote = between < rest ? 1 : -1;
                atomicAdd(votes + i + 1, vote), atomicAdd(votes + j + 1, -vote);
                crossed = true;
            }
        }
    }
    const bool is_inverted = cumulative_area[count] <= 0;
    if (!__syncthreads_or(crossed)) return {curve.y, curve.x, is_inverted ? 1 : count};
    compute_prefix_sums(votes, count, [&](int i) { return votes[i + 1]; });
    int max_negated_votes = 0;
    FOR_BLOCK(i, count) max_negated_votes = maximum(max_negated_votes, -votes[i]);
    const int min_votes = -block_reduce(max_negated_votes, Largest());
    compute_prefix_sums(indices, count, [&](int i) { return int(votes[i] == min_votes); });
    FOR_BLOCK(i, count) if (votes[i] == min_votes) spare.set(indices[i], curve[i]);
    __syncthreads();
    return {spare.y, spare.x, indices[count]};
}

__device__ int resample_and_clip(const Snake& snake, Curve curve, double* cumulative_length, Curve out) {
    compute_prefix_sums(cumulative_length, curve.count, [&](int i) { return round_for_summation((curve[i + 1] - curve[i]).norm()); });
    const double length = cumulative_length[curve.count];
    const int size = clamp<double>(length / snake.point_spacing + 0.5, MIN_POINT_COUNT, snake.capacity - 1);
    FOR_BLOCK(point, size) {
        const double arc_length = point * (length / size);
        int i = 0;
        for (int end = curve.count; end - i > 1;) {
            const int middle = (i + end) / 2;
            (cumulative_length[middle] <= arc_length ? i : end) = middle;
        }
        const Point from = curve[i], step = curve[i + 1] - from;
        const double fraction = (arc_length - cumulative_length[i]) / maximum(cumulative_length[i + 1] - cumulative_length[i], 1e-12);
        out.y[point] = clamp(from.y + step.y * fraction, -0.5 * snake.row_spacing, (snake.bin_index.height - 0.5) * snake.row_spacing);
        out.x[point] = clamp(from.x + step.x * fraction, -0.5 * snake.column_spacing, (snake.bin_index.width - 0.5) * snake.column_spacing);
    }
    __syncthreads();
    return size;
}

__device__ void take_step(Snake& snake, Curve& curve) {
    const auto get_scratch_row = [&](int row) { return snake.points + (2 + row) * snake.stride; };
    const Curve moved = {get_scratch_row(0), get_scratch_row(1), curve.count};
    const Curve smoothed = {get_scratch_row(2), get_scratch_row(3), curve.count};
    int* const votes = reinterpret_cast<int*>(get_scratch_row(5));
    Bounds* const runs = reinterpret_cast<Bounds*>(get_scratch_row(6));
    move_along_normals(snake, curve, moved);
    smooth_curve(snake, moved, smoothed);
    const Curve simple = remove_intersections(smoothed, moved, get_scratch_row(4), votes, votes + snake.stride, runs);
    curve.count = resample_and_clip(snake, simple, get_scratch_row(4), curve);
    update_inside(snake, curve);
}

// grow_capacity of fastls/_ops/snake_solver.py. Return false if the host must enlarge the buffers first.
__device__ bool reserve_points(Snake& snake) {
    const Index required = 2 * Index(snake.point_count) + snake.phase.spare_count;
    const Index capacity = snake.capacity >= required ? snake.capacity : required * 3 / 2;
    if (capacity <= snake.stride) snake.capacity = capacity;
    return capacity <= snake.stride;
}

// SnakeState._check_convergence of fastls/_backends/host/snake_solver.py
__device__ void check_convergence(Snake& snake) {
    const double swept_area = snake.moved_count * maximum(snake.row_spacing, snake.column_spacing);
    const Index steps = snake.step - snake.checked_step, area = load_volatile(snake.counts + snake.bin_index.size - 1);
    const bool converged = swept_area < snake.tol * snake.point_count * snake.point_spacing * snake.initial_dt * steps;
    const bool is_last = snake.step == snake.step_limit;
    snake.checked_step = snake.step, snake.moved_count = 0, snake.area = area;
    if (area <= 1) snake.status = VANISHED;
    else if (snake.phase.dt < snake.initial_dt || (converged && (snake.initial_dt <= FINAL_DT || is_last))) snake.status = CONVERGED;
    else if (is_last) snake.status = MAX_ITER;
    else if (converged) snake.phase = snake.final_phase;
}

__global__ void count_image(const Snake* snakes) {
    const Snake& snake = snakes[blockIdx.y];
    if (snake.status == NEW) add_to_histogram(snake.bin_index, snake.counts + snake.bin_index.size, true, [](Index) { return 1; });
}

// Run until the snake stops, reaches its pause step or outgrows its buffers. Only thread 0 changes the state.
__global__ void __launch_bounds__(THREADS, 1) evolve(Snake* snakes) {
    __shared__ Snake snake;
    if (threadIdx.x == 0) snake = snakes[blockIdx.y];
    __syncthreads();
    Curve curve = {snake.points, snake.points + snake.stride, snake.point_count};
    if (snake.status == NEW) update_inside(snake, curve);
    for (;;) {
        bool proceeds = false;
        if (threadIdx.x == 0) {
            if (snake.status == NEW) snake.status = EVOLVING;
            proceeds = snake.status == EVOLVING && snake.step != snake.pause_step &&
                       (snake.step != snake.checked_step || reserve_points(snake));
        }
        if (!__syncthreads_or(proceeds)) break;
        const Index check_step = minimum(snake.checked_step + SNAKE_CHECK_INTERVAL, snake.step_limit);
        const Index end_step = minimum(check_step, snake.pause_step);
        for (Index step = snake.step; step < end_step; ++step) take_step(snake, curve);
        __syncthreads();
        if (threadIdx.x != 0) continue;
        snake.step = end_step, snake.point_count = curve.count;
        if (end_step == check_step) check_convergence(snake);
    }
    if (threadIdx.x == 0) snakes[blockIdx.y] = snake;
}

__global__ void write_output(const Snake* snakes) {
    const Snake& snake = snakes[blockIdx.y];
    const BinIndex index = snake.bin_index;
    FOR_EACH(pixel, index.height * index.width) {
        const bool is_inside = snake.flips[pixel] & 1 && snake.status != VANISHED && (!snake.allowed || snake.allowed[pixel]);
        snake.output_mask[pixel] = is_inside, snake.output_phi[pixel] = 0.5f - is_inside;
        snake.output_probability[pixel] = clamp((compute_force(index, snake.differences, snake.prior, pixel) + 1) / 2, 0.0f, 1.0f);
    }
    FOR_EACH(point, snake.point_count) {
        snake.output_points[2 * point] = snake.points[point] / snake.row_spacing;
        snake.output_points[2 * point + 1] = snake.points[snake.stride + point] / snake.column_spacing;
    }
}
