// C = A B in float16 with float32 sums, by CUTLASS's pipelined GEMM and by CuTe's atoms. Only their types are chosen
// here. Each kernel has 128 threads and makes a 64 x 64 tile of C, which is row-major; A is [m][k] or [k][m], and B is
// [n][k] or [k][n]. The second layouts are the ones that need ldmatrix.trans.
#include <cutlass/gemm/threadblock/default_mma.h>

#include <cute/tensor.hpp>

using Half = cutlass::half_t;
using RowMajor = cutlass::layout::RowMajor;
using ColumnMajor = cutlass::layout::ColumnMajor;

extern __shared__ __align__(128) char shared[];

template <class LayoutA, class LayoutB>
__device__ void cutlass_gemm(Half* a, Half* b, float* c, int m, int n, int k) {
  using cutlass::gemm::GemmShape;
  using Mma = typename cutlass::gemm::threadblock::DefaultMma<
      Half, LayoutA, 8, Half, LayoutB, 8, float, RowMajor, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
      GemmShape<64, 64, 64>, GemmShape<32, 32, 64>, GemmShape<16, 8, 16>, 3,
      cutlass::arch::OpMultiplyAdd>::ThreadblockMma;
  const int thread = threadIdx.x, warp = __shfl_sync(~0u, thread / 32, 0), lane = thread % 32;
  const int row = blockIdx.x * 64, column = blockIdx.y * 64;
  typename Mma::IteratorA from_a(LayoutA::packed({m, k}), a, {m, k}, thread, {row, 0});
  typename Mma::IteratorB from_b(LayoutB::packed({k, n}), b, {k, n}, thread, {0, column});
  Mma mma(*reinterpret_cast<typename Mma::SharedStorage*>(shared), thread, warp, lane);
  typename Mma::FragmentC sums;
  sums.clear();
  mma((k + 63) / 64, sums, from_a, from_b, sums);
  typename Mma::Operator::IteratorC to_c({c, RowMajor(n)}, lane);
  to_c.add_tile_offset({int(blockIdx.x) * 2 + warp % 2, int(blockIdx.y) * 2 + warp / 2});
  to_c.store(sums);
}

template <bool kTransposed>
__device__ void cute_gemm(Half* a, Half* b, float* c, int m, int n, int k) {
  using namespace cute;
  using Major = conditional_t<kTransposed, LayoutLeft, LayoutRight>;
  const auto tile = Shape<_64, _64>{};
  const auto slices_of = [&](Half* data, int rows, int index) {
    return local_tile(make_tensor(make_gmem_ptr(data), make_layout(make_shape(rows, k), Major{})), tile,
                      make_coord(index, _));
  };
  const Tensor global_a = slices_of(a, m, blockIdx.x), global_b = slices_of(b, n, blockIdx.y);
  const Tensor global_c = local_tile(make_tensor(make_gmem_ptr(c), make_layout(make_shape(m, n), LayoutRight{})), tile,
                                     make_coord(blockIdx.x, blockIdx.y));
  const auto swizzled = composition(Swizzle<3, 3, 3>{}, make_layout(tile, Major{}));
  const Tensor shared_a = make_tensor(make_smem_ptr(reinterpret_cast<Half*>(shared)), swizzled);
  const Tensor shared_b = make_tensor(make_smem_ptr(reinterpret_cast<Half*>(shared) + size(tile)), swizzled);

  const auto fetch = make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, Half>{},
                                     make_layout(conditional_t<kTransposed, Shape<_8, _16>, Shape<_16, _8>>{}, Major{}),
                                     Layout<conditional_t<kTransposed, Shape<_8, _1>, Shape<_1, _8>>>{});
  const auto mma = make_tiled_mma(SM80_16x8x16_F32F16F16F32_TN{}, Layout<Shape<_2, _2>>{}, Tile<_32, _32, _16>{});
  const Copy_Atom<conditional_t<kTransposed, SM75_U16x8_LDSM_T, SM75_U32x4_LDSM_N>, Half> load;
  const auto own_fetch = fetch.get_slice(threadIdx.x);
  const auto own_mma = mma.get_slice(threadIdx.x);
  const auto load_a = make_tiled_copy_A(load, mma).get_slice(threadIdx.x);
  const auto load_b = make_tiled_copy_B(load, mma).get_slice(threadIdx.x);
  Tensor own_c = own_mma.partition_C(global_c);
  Tensor sums = own_mma.make_fragment_C(own_c);
  Tensor fragment_a = own_mma.partition_fragment_A(shared_a);
  Tensor fragment_b = own_mma.partition_fragment_B(shared_b);
  clear(sums);
  for (int slice = 0; slice < k / 64; ++slice) {
    copy(fetch, own_fetch.partition_S(global_a(_, _, slice)), own_fetch.partition_D(shared_a));
    copy(fetch, own_fetch.partition_S(global_b(_, _, slice)), own_fetch.partition_D(shared_b));
    cp_async_fence();
    cp_async_wait<0>();
    __syncthreads();
    copy(load, load_a.partition_S(shared_a), load_a.retile_D(fragment_a));
    copy(load, load_b.partition_S(shared_b), load_b.retile_D(fragment_b));
    gemm(mma, fragment_a, fragment_b, sums);
    __syncthreads();
  }
  copy(sums, own_c);
}

#define KERNEL(name, ...) \
  extern "C" __global__ void name(Half* a, Half* b, float* c, int m, int n, int k) { __VA_ARGS__(a, b, c, m, n, k); }

KERNEL(cutlass_plain, cutlass_gemm<RowMajor, ColumnMajor>)
KERNEL(cutlass_transposed, cutlass_gemm<ColumnMajor, RowMajor>)
KERNEL(cute_plain, cute_gemm<false>)
KERNEL(cute_transposed, cute_gemm<true>)
