// Written by record_cpp.py. It is compiled and linked, but never called.
#include <type_traits>
#include <utility>

#include <nvmatrix/error.h>
namespace nvmatrix {
static_assert(sizeof(Error) > 0);
static_assert(std::is_base_of_v<std::runtime_error, Error>);
static_assert(sizeof(OperandError) > 0);
static_assert(std::is_base_of_v<Error, OperandError>);
static_assert(sizeof(DeviceError) > 0);
static_assert(std::is_base_of_v<Error, DeviceError>);
static_assert(sizeof(OutOfMemoryError) > 0);
static_assert(std::is_base_of_v<DeviceError, OutOfMemoryError>);
}

#include <nvmatrix/dtype.h>
namespace nvmatrix {
static_assert(std::is_same_v<Index, std::int64_t>);
const DType use0[] = {DType::kFloat32, DType::kBFloat16, DType::kFloat64, DType::kInt32, DType::kUInt8};
static_assert(sizeof(BFloat16) > 0);
static_assert(std::is_same_v<decltype(BFloat16::bits), std::uint16_t>);
BFloat16 use1() { return BFloat16(); }
BFloat16 use2(float a0) { return BFloat16(a0); }
float use3(const BFloat16 &self) { return self.operator float(); }
DType use4(DType a0) { return real_dtype(a0); }
bool use5(DType a0) { return is_floating(a0); }
Index use6(DType a0) { return size_of(a0); }
std::string_view use7(DType a0) { return name_of(a0); }
DType use8(std::string_view a0) { return parse_dtype(a0); }
std::ostream & use9(std::ostream & a0, DType a1) { return operator<<(a0, a1); }
}

#include <nvmatrix/device.h>
namespace nvmatrix {
static_assert(sizeof(Device) > 0);
Device use10() { return Device::cpu(); }
Device use11(int a0) { return Device::gpu(a0); }
Device use12(std::string_view a0) { return Device::parse(a0); }
bool use13(const Device &self) { return self.is_gpu(); }
int use14(const Device &self) { return self.index(); }
bool use15(const Device &self, const Device & a0) { return self.operator==(a0); }
std::ostream & use16(std::ostream & a0, Device a1) { return operator<<(a0, a1); }
static_assert(sizeof(GpuInfo) > 0);
GpuInfo use17(std::string a0, int a1, int a2, Index a3, Index a4, Index a5, Index a6) { return {a0, a1, a2, a3, a4, a5, a6}; }
GpuInfo use18(std::string a0, int a1, int a2, Index a3, Index a4, Index a5, Index a6) { return {.name = a0, .capability = a1, .multiprocessors = a2, .memory_bytes = a3, .shared_bytes = a4, .max_texels = a5, .texture_alignment = a6}; }
static_assert(std::is_same_v<decltype(GpuInfo::name), std::string>);
static_assert(std::is_same_v<decltype(GpuInfo::capability), int>);
static_assert(std::is_same_v<decltype(GpuInfo::multiprocessors), int>);
static_assert(std::is_same_v<decltype(GpuInfo::memory_bytes), Index>);
static_assert(std::is_same_v<decltype(GpuInfo::shared_bytes), Index>);
static_assert(std::is_same_v<decltype(GpuInfo::max_texels), Index>);
static_assert(std::is_same_v<decltype(GpuInfo::texture_alignment), Index>);
static_assert(sizeof(Architecture) > 0);
Architecture use19(int a0, bool a1) { return {a0, a1}; }
Architecture use20(int a0, bool a1) { return {.capability = a0, .is_ptx = a1}; }
static_assert(std::is_same_v<decltype(Architecture::capability), int>);
static_assert(std::is_same_v<decltype(Architecture::is_ptx), bool>);
bool use21(const Architecture &self, const Architecture & a0) { return self.operator==(a0); }
static_assert(sizeof(CudaStatus) > 0);
CudaStatus use22(int a0, std::string a1, int a2, int a3, std::vector<Architecture> a4, std::vector<int> a5) { return {a0, a1, a2, a3, a4, a5}; }
CudaStatus use23(int a0, std::string a1, int a2, int a3, std::vector<Architecture> a4, std::vector<int> a5) { return {.gpus = a0, .problem = a1, .runtime_version = a2, .driver_version = a3, .architectures = a4, .compilable = a5}; }
static_assert(std::is_same_v<decltype(CudaStatus::gpus), int>);
static_assert(std::is_same_v<decltype(CudaStatus::problem), std::string>);
static_assert(std::is_same_v<decltype(CudaStatus::runtime_version), int>);
static_assert(std::is_same_v<decltype(CudaStatus::driver_version), int>);
static_assert(std::is_same_v<decltype(CudaStatus::architectures), std::vector<Architecture>>);
static_assert(std::is_same_v<decltype(CudaStatus::compilable), std::vector<int>>);
static_assert(sizeof(DeviceChoice) > 0);
DeviceChoice use24(Device a0, std::string a1) { return {a0, a1}; }
DeviceChoice use25(Device a0, std::string a1) { return {.device = a0, .notice = a1}; }
static_assert(std::is_same_v<decltype(DeviceChoice::device), Device>);
static_assert(std::is_same_v<decltype(DeviceChoice::notice), std::string>);
const CudaStatus & use26() { return cuda_status(); }
const GpuInfo & use27(Device a0) { return gpu_info(a0); }
DeviceChoice use28() { return auto_device(); }
void use29(Device a0) { return require_usable(a0); }
Index use30(Device a0) { return free_memory_bytes(a0); }
}

#include <nvmatrix/context.h>
namespace nvmatrix {
const ReadPath use31[] = {ReadPath::kAuto, ReadPath::kTexture, ReadPath::kRestrict};
ReadPath use32(std::string_view a0) { return parse_read_path(a0); }
static_assert(std::is_same_v<Counters, std::map<std::string, Index>>);
static_assert(sizeof(Context) > 0);
Context use33(Device a0) { return Context(a0); }
Context use34(Device a0, ReadPath a1) { return Context(a0, a1); }
Context use35(Context && a0) { return Context(std::move(a0)); }
Context & use36(Context &self, Context && a0) { return self.operator=(std::move(a0)); }
Device use37(const Context &self) { return self.device(); }
bool use38(const Context &self) { return self.on_gpu(); }
void use39(Context &self) { return self.synchronize(); }
bool use40(const Context &self) { return self.waits_for_kernels(); }
void use41(Context &self, ReadPath a0) { return self.set_read_path(a0); }
bool use42(const Context &self) { return self.reads_textures(); }
bool use43(const Context &self, ReadPath a0) { return self.reads_textures(a0); }
Counters & use44(Context &self) { return self.counters(); }
void * use45(Context &self, Index a0) { return self.scratch(a0); }
void * use46(const Context &self) { return self.stream(); }
void * use47(Context &self) { return self.blas(); }
}

#include <nvmatrix/texture.h>
namespace nvmatrix {
static_assert(std::is_same_v<TextureHandle, std::uint64_t>);
static_assert(std::is_same_v<decltype(kTexelBytes), const Index>);
static_assert(sizeof(TextureLimits) > 0);
TextureLimits use48(Index a0, Index a1) { return {a0, a1}; }
TextureLimits use49(Index a0, Index a1) { return {.max_texels = a0, .alignment = a1}; }
static_assert(std::is_same_v<decltype(TextureLimits::max_texels), Index>);
static_assert(std::is_same_v<decltype(TextureLimits::alignment), Index>);
static_assert(sizeof(TextureApi) > 0);
struct UsersTextureApi : TextureApi {
  TextureLimits limits(Device) override;
  std::optional<TextureHandle> create(Device, const void *, Index) override;
  void destroy(Device, TextureHandle) noexcept override;
};
static_assert(!std::is_abstract_v<UsersTextureApi>);
TextureLimits use50(TextureApi &self, Device a0) { return self.limits(a0); }
std::optional<TextureHandle> use51(TextureApi &self, Device a0, const void * a1, Index a2) { return self.create(a0, a1, a2); }
void use52(TextureApi &self, Device a0, TextureHandle a1) { return self.destroy(a0, a1); }
TextureApi & use53() { return cuda_texture_api(); }
static_assert(sizeof(TextureCache) > 0);
TextureCache use54() { return TextureCache(); }
TextureCache use55(TextureCache && a0) { return TextureCache(std::move(a0)); }
TextureCache & use56(TextureCache &self, TextureCache && a0) { return self.operator=(std::move(a0)); }
std::optional<TextureHandle> use57(TextureCache &self, TextureApi & a0, Device a1, const void * a2, Index a3) { return self.get(a0, a1, a2, a3); }
void use58(TextureCache &self) { return self.reset(); }
}

#include <nvmatrix/nvmatrix.h>
namespace nvmatrix {
static_assert(sizeof(NVMatrix) > 0);
NVMatrix use59() { return NVMatrix(); }
NVMatrix use60(Index a0, Index a1) { return NVMatrix(a0, a1); }
NVMatrix use61(Index a0, Index a1, DType a2, Device a3) { return NVMatrix(a0, a1, a2, a3); }
NVMatrix use62(Index a0, Index a1, DType a2) { return NVMatrix::dense(a0, a1, a2); }
NVMatrix use63(Index a0, Index a1, DType a2, Device a3) { return NVMatrix::dense(a0, a1, a2, a3); }
NVMatrix use64(void * a0, Index a1, Index a2, Index a3, DType a4, Device a5) { return NVMatrix::wrap(a0, a1, a2, a3, a4, a5); }
NVMatrix use65(void * a0, Index a1, Index a2, Index a3, DType a4, Device a5, std::shared_ptr<void> a6) { return NVMatrix::wrap(a0, a1, a2, a3, a4, a5, std::move(a6)); }
NVMatrix use66(void * a0, Index a1, Index a2, DType a3, Device a4) { return NVMatrix::place(a0, a1, a2, a3, a4); }
Index use67(Index a0, DType a1) { return NVMatrix::padded_stride(a0, a1); }
Index use68(Index a0, Index a1, DType a2) { return NVMatrix::padded_bytes(a0, a1, a2); }
NVMatrix use69(NVMatrix && a0) { return NVMatrix(std::move(a0)); }
NVMatrix & use70(NVMatrix &self, NVMatrix && a0) { return self.operator=(std::move(a0)); }
Index use71(const NVMatrix &self) { return self.rows(); }
Index use72(const NVMatrix &self) { return self.cols(); }
Index use73(const NVMatrix &self) { return self.size(); }
Index use74(const NVMatrix &self) { return self.stride(); }
DType use75(const NVMatrix &self) { return self.dtype(); }
Device use76(const NVMatrix &self) { return self.device(); }
bool use77(const NVMatrix &self) { return self.is_dense(); }
bool use78(const NVMatrix &self) { return self.is_aligned(); }
bool use79(const NVMatrix &self) { return self.takes_whole_packs(); }
void * use80(const NVMatrix &self) { return self.bytes(); }
NVMatrix use81(const NVMatrix &self) { return self.view(); }
NVMatrix use82(const NVMatrix &self, Index a0, Index a1, Index a2, Index a3) { return self.slice(a0, a1, a2, a3); }
NVMatrix use83(const NVMatrix &self, Index a0, Index a1) { return self.slice_rows(a0, a1); }
NVMatrix use84(const NVMatrix &self, Index a0, Index a1) { return self.slice_cols(a0, a1); }
NVMatrix use85(const NVMatrix &self, Index a0, Index a1) { return self.reshape(a0, a1); }
void use86(NVMatrix &self, Index a0, Index a1) { return self.resize(a0, a1); }
std::optional<TextureHandle> use87(const NVMatrix &self) { return self.texture(); }
std::optional<TextureHandle> use88(const NVMatrix &self, TextureApi & a0) { return self.texture(a0); }
NVMatrix use89(Context & a0, Index a1, Index a2, DType a3) { return scratch_matrix(a0, a1, a2, a3); }
std::ostream & use90(std::ostream & a0, const NVMatrix & a1) { return operator<<(a0, a1); }
void use91(const Context & a0, const NVMatrix & a1, Index a2, Index a3, DType a4, std::string_view a5) { return require(a0, a1, a2, a3, a4, a5); }
}

#include <nvmatrix/kernel/philox.h>
namespace nvmatrix {
namespace kernel {
static_assert(sizeof(RandomWords) > 0);
RandomWords use92(std::uint32_t a0) { return {{}}; }
RandomWords use93(std::uint32_t a0) { return {.word = {}}; }
static_assert(std::is_same_v<decltype(RandomWords::word), std::uint32_t[4]>);
RandomWords use94(std::uint64_t a0, RandomWords a1) { return philox(a0, a1); }
RandomWords use95(std::uint64_t a0, Index a1, Index a2, Index a3, Index a4) { return random_words(a0, a1, a2, a3, a4); }
float use96(std::uint32_t a0) { return to_uniform(a0); }
int use97(std::uint32_t a0, int a1) { return to_choice(a0, a1); }
}
}

#include <nvmatrix/kernel/any_ref.h>
namespace nvmatrix {
namespace kernel {
static_assert(sizeof(AnyRef) > 0);
AnyRef use98(void * a0, Index a1, DType a2) { return {a0, a1, a2}; }
AnyRef use99(void * a0, Index a1, DType a2) { return {.data = a0, .stride = a1, .dtype = a2}; }
static_assert(std::is_same_v<decltype(AnyRef::data), void *>);
static_assert(std::is_same_v<decltype(AnyRef::stride), Index>);
static_assert(std::is_same_v<decltype(AnyRef::dtype), DType>);
AnyRef use100(const NVMatrix & a0) { return AnyRef::of(a0); }
void use101(const AnyRef &self, Index a0, Index a1, double a2) { return self.set(a0, a1, a2); }
}
}

#include <nvmatrix/copy.h>
namespace nvmatrix {
void use102(Context & a0, const NVMatrix & a1, const NVMatrix & a2) { return copy(a0, a1, a2); }
NVMatrix use103(Context & a0, const NVMatrix & a1, DType a2) { return clone(a0, a1, a2); }
NVMatrix use104(Context & a0, const NVMatrix & a1) { return clone(a0, a1); }
void use105(Context & a0, const NVMatrix & a1, const NVMatrix & a2) { return transpose(a0, a1, a2); }
NVMatrix use106(Context & a0, const NVMatrix & a1, Index a2, Index a3) { return reshaped(a0, a1, a2, a3); }
}

#include <nvmatrix/elementwise.h>
namespace nvmatrix {
const Unary use107[] = {Unary::kAbs, Unary::kSquare, Unary::kSqrt, Unary::kExp, Unary::kLog, Unary::kTanh, Unary::kLogistic, Unary::kReciprocal};
const Binary use108[] = {Binary::kAdd, Binary::kSubtract, Binary::kMultiply, Binary::kDivide, Binary::kPower, Binary::kMax, Binary::kMin, Binary::kGreater, Binary::kEqual};
void use109(Context & a0, const NVMatrix & a1, double a2) { return fill(a0, a1, a2); }
void use110(Context & a0, Unary a1, const NVMatrix & a2, const NVMatrix & a3) { return apply(a0, a1, a2, a3); }
void use111(Context & a0, Binary a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix & a4) { return apply(a0, a1, a2, a3, a4); }
void use112(Context & a0, Binary a1, const NVMatrix & a2, double a3, const NVMatrix & a4) { return apply(a0, a1, a2, a3, a4); }
void use113(Context & a0, Binary a1, double a2, const NVMatrix & a3, const NVMatrix & a4) { return apply(a0, a1, a2, a3, a4); }
void use114(Context & a0, const NVMatrix & a1, double a2, double a3, const NVMatrix & a4) { return scale_shift(a0, a1, a2, a3, a4); }
void use115(Context & a0, double a1, const NVMatrix & a2, double a3, const NVMatrix & a4, const NVMatrix & a5) { return add_scaled(a0, a1, a2, a3, a4, a5); }
}

#include <nvmatrix/gemm.h>
namespace nvmatrix {
static_assert(sizeof(GemmOptions) > 0);
GemmOptions use116(bool a0, bool a1, double a2, double a3) { return {a0, a1, a2, a3}; }
GemmOptions use117(bool a0, bool a1, double a2, double a3) { return {.transpose_a = a0, .transpose_b = a1, .alpha = a2, .beta = a3}; }
static_assert(std::is_same_v<decltype(GemmOptions::transpose_a), bool>);
static_assert(std::is_same_v<decltype(GemmOptions::transpose_b), bool>);
static_assert(std::is_same_v<decltype(GemmOptions::alpha), double>);
static_assert(std::is_same_v<decltype(GemmOptions::beta), double>);
void use118(Context & a0, const NVMatrix & a1, const NVMatrix & a2, const NVMatrix & a3) { return gemm(a0, a1, a2, a3); }
void use119(Context & a0, const NVMatrix & a1, const NVMatrix & a2, const NVMatrix & a3, const GemmOptions & a4) { return gemm(a0, a1, a2, a3, a4); }
}

#include <nvmatrix/random.h>
namespace nvmatrix {
static_assert(sizeof(RandomKey) > 0);
RandomKey use120(std::uint64_t a0, std::uint32_t a1) { return {a0, a1}; }
RandomKey use121(std::uint64_t a0, std::uint32_t a1) { return {.seed = a0, .stream = a1}; }
static_assert(std::is_same_v<decltype(RandomKey::seed), std::uint64_t>);
static_assert(std::is_same_v<decltype(RandomKey::stream), std::uint32_t>);
void use122(Context & a0, const NVMatrix & a1, RandomKey a2) { return fill_uniform(a0, a1, a2); }
void use123(Context & a0, const NVMatrix & a1, RandomKey a2, double a3, double a4) { return fill_uniform(a0, a1, a2, a3, a4); }
void use124(Context & a0, const NVMatrix & a1, RandomKey a2) { return fill_normal(a0, a1, a2); }
void use125(Context & a0, const NVMatrix & a1, RandomKey a2, double a3, double a4) { return fill_normal(a0, a1, a2, a3, a4); }
}

#include <nvmatrix/reduce.h>
namespace nvmatrix {
const Reduction use126[] = {Reduction::kSum, Reduction::kSumAbs, Reduction::kSumSquares, Reduction::kMax, Reduction::kMin};
void use127(Context & a0, Reduction a1, const NVMatrix & a2, const NVMatrix & a3) { return reduce_rows(a0, a1, a2, a3); }
void use128(Context & a0, Reduction a1, const NVMatrix & a2, const NVMatrix & a3, bool a4) { return reduce_rows(a0, a1, a2, a3, a4); }
void use129(Context & a0, Reduction a1, const NVMatrix & a2, const NVMatrix & a3) { return reduce_cols(a0, a1, a2, a3); }
double use130(Context & a0, Reduction a1, const NVMatrix & a2) { return reduce_all(a0, a1, a2); }
void use131(Context & a0, const NVMatrix & a1, const NVMatrix & a2) { return argmax_rows(a0, a1, a2); }
void use132(Context & a0, const NVMatrix & a1, const NVMatrix & a2) { return argmax_cols(a0, a1, a2); }
}

#include <cudaconv/image.h>
namespace cudaconv {
namespace users { using cudaconv::Context; }
namespace users { using cudaconv::DType; }
namespace users { using cudaconv::Index; }
namespace users { using cudaconv::NVMatrix; }
namespace users { using cudaconv::OperandError; }
static_assert(std::is_same_v<decltype(kMaxRows), const Index>);
static_assert(sizeof(Extent) > 0);
Extent use133(int a0, int a1) { return {a0, a1}; }
Extent use134(int a0, int a1) { return {.y = a0, .x = a1}; }
static_assert(std::is_same_v<decltype(Extent::y), int>);
static_assert(std::is_same_v<decltype(Extent::x), int>);
Index use135(const Extent &self) { return self.area(); }
bool use136(const Extent &self, const Extent & a0) { return self.operator==(a0); }
static_assert(sizeof(ImageShape) > 0);
ImageShape use137(int a0, int a1, int a2) { return {a0, a1, a2}; }
ImageShape use138(int a0, int a1, int a2) { return {.channels = a0, .height = a1, .width = a2}; }
static_assert(std::is_same_v<decltype(ImageShape::channels), int>);
static_assert(std::is_same_v<decltype(ImageShape::height), int>);
static_assert(std::is_same_v<decltype(ImageShape::width), int>);
Index use139(const ImageShape &self) { return self.pixels(); }
Index use140(const ImageShape &self) { return self.size(); }
bool use141(const ImageShape &self, const ImageShape & a0) { return self.operator==(a0); }
void use142(const ImageShape &self) { return self.validate(); }
std::ostream & use143(std::ostream & a0, Extent a1) { return operator<<(a0, a1); }
std::ostream & use144(std::ostream & a0, const ImageShape & a1) { return operator<<(a0, a1); }
void use145(const Context & a0, const NVMatrix & a1, const ImageShape & a2, const NVMatrix & a3, std::string_view a4) { return require_images(a0, a1, a2, a3, a4); }
}

#include <cudaconv/step_key.h>
namespace cudaconv {
static_assert(sizeof(StepState) > 0);
StepState use146(std::uint64_t a0, Index a1, Index a2) { return {a0, a1, a2}; }
StepState use147(std::uint64_t a0, Index a1, Index a2) { return {.seed = a0, .step = a1, .cursor = a2}; }
static_assert(std::is_same_v<decltype(StepState::seed), std::uint64_t>);
static_assert(std::is_same_v<decltype(StepState::step), Index>);
static_assert(std::is_same_v<decltype(StepState::cursor), Index>);
static_assert(sizeof(StepKey) > 0);
StepKey use148(const StepState * a0, std::uint32_t a1, Index a2) { return {a0, a1, a2}; }
StepKey use149(const StepState * a0, std::uint32_t a1, Index a2) { return {.state = a0, .stream = a1, .first_case = a2}; }
static_assert(std::is_same_v<decltype(StepKey::state), const StepState *>);
static_assert(std::is_same_v<decltype(StepKey::stream), std::uint32_t>);
static_assert(std::is_same_v<decltype(StepKey::first_case), Index>);
nvmatrix::kernel::RandomWords use150(const StepKey &self, Index a0, Index a1) { return self.words(a0, a1); }
}

#include <cudaconv/gather.h>
namespace cudaconv {
static_assert(sizeof(View) > 0);
View use151(int a0, int a1, bool a2) { return {a0, a1, a2}; }
View use152(int a0, int a1, bool a2) { return {.y = a0, .x = a1, .flip = a2}; }
static_assert(std::is_same_v<decltype(View::y), int>);
static_assert(std::is_same_v<decltype(View::x), int>);
static_assert(std::is_same_v<decltype(View::flip), bool>);
bool use153(const View &self, const View & a0) { return self.operator==(a0); }
static_assert(sizeof(ImageTransform) > 0);
ImageTransform use154(ImageShape a0, Extent a1, bool a2, bool a3, bool a4, float a5, float a6, float a7, float a8, bool a9, float a10, int a11, int a12, float a13, float a14, float a15) { return {a0, a1, a2, a3, a4, a5, a6, a7, {}, a9, a10, a11, a12, a13, a14, a15}; }
ImageTransform use155(ImageShape a0, Extent a1, bool a2, bool a3, bool a4, float a5, float a6, float a7, float a8, bool a9, float a10, int a11, int a12, float a13, float a14, float a15) { return {.stored = a0, .crop = a1, .random_crop = a2, .random_flip = a3, .even_border = a4, .scale = a5, .shift = a6, .colour_noise = a7, .colour_basis = {}, .alternate_flip = a9, .random_resize = a10, .random_shift = a11, .cutout = a12, .brightness = a13, .contrast = a14, .saturation = a15}; }
static_assert(std::is_same_v<decltype(ImageTransform::stored), ImageShape>);
static_assert(std::is_same_v<decltype(ImageTransform::crop), Extent>);
static_assert(std::is_same_v<decltype(ImageTransform::random_crop), bool>);
static_assert(std::is_same_v<decltype(ImageTransform::random_flip), bool>);
static_assert(std::is_same_v<decltype(ImageTransform::even_border), bool>);
static_assert(std::is_same_v<decltype(ImageTransform::scale), float>);
static_assert(std::is_same_v<decltype(ImageTransform::shift), float>);
static_assert(std::is_same_v<decltype(ImageTransform::colour_noise), float>);
static_assert(std::is_same_v<decltype(ImageTransform::colour_basis), float[3][3]>);
static_assert(std::is_same_v<decltype(ImageTransform::alternate_flip), bool>);
static_assert(std::is_same_v<decltype(ImageTransform::random_resize), float>);
static_assert(std::is_same_v<decltype(ImageTransform::random_shift), int>);
static_assert(std::is_same_v<decltype(ImageTransform::cutout), int>);
static_assert(std::is_same_v<decltype(ImageTransform::brightness), float>);
static_assert(std::is_same_v<decltype(ImageTransform::contrast), float>);
static_assert(std::is_same_v<decltype(ImageTransform::saturation), float>);
static_assert(sizeof(CaseSource) > 0);
CaseSource use156(nvmatrix::kernel::AnyRef a0, const std::int32_t * a1, Index a2, bool a3, ImageTransform a4, const float * a5, const float * a6, Index a7, const std::int32_t * a8, Index a9, nvmatrix::kernel::AnyRef a10) { return {a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10}; }
CaseSource use157(nvmatrix::kernel::AnyRef a0, const std::int32_t * a1, Index a2, bool a3, ImageTransform a4, const float * a5, const float * a6, Index a7, const std::int32_t * a8, Index a9, nvmatrix::kernel::AnyRef a10) { return {.cases = a0, .order = a1, .view_step = a2, .is_image = a3, .transform = a4, .mean = a5, .gains = a6, .round = a7, .identities = a8, .first_identity = a9, .image_sizes = a10}; }
static_assert(std::is_same_v<decltype(CaseSource::cases), nvmatrix::kernel::AnyRef>);
static_assert(std::is_same_v<decltype(CaseSource::order), const std::int32_t *>);
static_assert(std::is_same_v<decltype(CaseSource::view_step), Index>);
static_assert(std::is_same_v<decltype(CaseSource::is_image), bool>);
static_assert(std::is_same_v<decltype(CaseSource::transform), ImageTransform>);
static_assert(std::is_same_v<decltype(CaseSource::mean), const float *>);
static_assert(std::is_same_v<decltype(CaseSource::gains), const float *>);
static_assert(std::is_same_v<decltype(CaseSource::round), Index>);
static_assert(std::is_same_v<decltype(CaseSource::identities), const std::int32_t *>);
static_assert(std::is_same_v<decltype(CaseSource::first_identity), Index>);
static_assert(std::is_same_v<decltype(CaseSource::image_sizes), nvmatrix::kernel::AnyRef>);
static_assert(sizeof(Gather) > 0);
Gather use158(const CaseSource * a0, StepKey a1, bool a2, View a3, int a4, Index a5) { return {a0, a1, a2, a3, a4, a5}; }
Gather use159(const CaseSource * a0, StepKey a1, bool a2, View a3, int a4, Index a5) { return {.source = a0, .key = a1, .training = a2, .view = a3, .view_index = a4, .first_row = a5}; }
static_assert(std::is_same_v<decltype(Gather::source), const CaseSource *>);
static_assert(std::is_same_v<decltype(Gather::key), StepKey>);
static_assert(std::is_same_v<decltype(Gather::training), bool>);
static_assert(std::is_same_v<decltype(Gather::view), View>);
static_assert(std::is_same_v<decltype(Gather::view_index), int>);
static_assert(std::is_same_v<decltype(Gather::first_row), Index>);
void use160(Context & a0, const Gather & a1, const NVMatrix & a2) { return gather(a0, a1, a2); }
}

#include <cudaconv/output.h>
namespace cudaconv {
static_assert(sizeof(Epilogue) > 0);
Epilogue use161(bool a0, bool a1, const NVMatrix * a2) { return {a0, a1, a2}; }
Epilogue use162(bool a0, bool a1, const NVMatrix * a2) { return {.accumulate = a0, .rectify = a1, .gate = a2}; }
static_assert(std::is_same_v<decltype(Epilogue::accumulate), bool>);
static_assert(std::is_same_v<decltype(Epilogue::rectify), bool>);
static_assert(std::is_same_v<decltype(Epilogue::gate), const NVMatrix *>);
static_assert(sizeof(Output) > 0);
Output use163(const NVMatrix & a0) { return Output(a0); }
Output use164(const NVMatrix & a0, Epilogue a1) { return Output(a0, a1); }
static_assert(std::is_same_v<decltype(Output::matrix), const NVMatrix &>);
static_assert(std::is_same_v<decltype(Output::epilogue), Epilogue>);
void use165(const Context & a0, const Output & a1, const ImageShape & a2, const NVMatrix & a3, std::string_view a4) { return require_output(a0, a1, a2, a3, a4); }
ImageShape use166(const NVMatrix & a0) { return flat_shape(a0); }
}

#include <cudaconv/pool.h>
namespace cudaconv {
const PoolKind use167[] = {PoolKind::kMax, PoolKind::kMaxAbs, PoolKind::kAverage, PoolKind::kSum};
static_assert(sizeof(PoolShape) > 0);
PoolShape use168(PoolKind a0, ImageShape a1, Extent a2, Extent a3, Extent a4, Extent a5) { return {a0, a1, a2, a3, a4, a5}; }
PoolShape use169(PoolKind a0, ImageShape a1, Extent a2, Extent a3, Extent a4, Extent a5) { return {.kind = a0, .input = a1, .outputs = a2, .window = a3, .stride = a4, .start = a5}; }
static_assert(std::is_same_v<decltype(PoolShape::kind), PoolKind>);
static_assert(std::is_same_v<decltype(PoolShape::input), ImageShape>);
static_assert(std::is_same_v<decltype(PoolShape::outputs), Extent>);
static_assert(std::is_same_v<decltype(PoolShape::window), Extent>);
static_assert(std::is_same_v<decltype(PoolShape::stride), Extent>);
static_assert(std::is_same_v<decltype(PoolShape::start), Extent>);
ImageShape use170(const PoolShape &self) { return self.output(); }
bool use171(const PoolShape &self) { return self.selects(); }
DType use172(const PoolShape &self) { return self.winner_dtype(); }
void use173(const PoolShape &self) { return self.validate(); }
void use174(Context & a0, const PoolShape & a1, const NVMatrix & a2, const Output & a3) { return pool_forward(a0, a1, a2, a3); }
void use175(Context & a0, const PoolShape & a1, const NVMatrix & a2, const Output & a3, const NVMatrix * a4) { return pool_forward(a0, a1, a2, a3, a4); }
void use176(Context & a0, const PoolShape & a1, const NVMatrix & a2, const NVMatrix * a3, const Output & a4) { return pool_backward(a0, a1, a2, a3, a4); }
void use177(Context & a0, const PoolShape & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix & a4, const Output & a5) { return pool_backward_to_ties(a0, a1, a2, a3, a4, a5); }
}

#include <cudaconv/conv.h>
namespace cudaconv {
static_assert(sizeof(ConvShape) > 0);
ConvShape use178(ImageShape a0, ImageShape a1, Extent a2, Extent a3, Extent a4, int a5, bool a6) { return {a0, a1, a2, a3, a4, a5, a6}; }
ConvShape use179(ImageShape a0, ImageShape a1, Extent a2, Extent a3, Extent a4, int a5, bool a6) { return {.input = a0, .output = a1, .kernel = a2, .stride = a3, .padding = a4, .groups = a5, .local = a6}; }
static_assert(std::is_same_v<decltype(ConvShape::input), ImageShape>);
static_assert(std::is_same_v<decltype(ConvShape::output), ImageShape>);
static_assert(std::is_same_v<decltype(ConvShape::kernel), Extent>);
static_assert(std::is_same_v<decltype(ConvShape::stride), Extent>);
static_assert(std::is_same_v<decltype(ConvShape::padding), Extent>);
static_assert(std::is_same_v<decltype(ConvShape::groups), int>);
static_assert(std::is_same_v<decltype(ConvShape::local), bool>);
int use180(const ConvShape &self) { return self.group_channels(); }
int use181(const ConvShape &self) { return self.group_filters(); }
bool use182(const ConvShape &self) { return self.is_depthwise(); }
Index use183(const ConvShape &self) { return self.bank_rows(); }
Index use184(const ConvShape &self) { return self.weight_rows(); }
Index use185(const ConvShape &self) { return self.turned_rows(); }
void use186(const ConvShape &self) { return self.validate(); }
Index use187(Index a0, Index a1, Index a2, bool a3) { return window_count(a0, a1, a2, a3); }
const Backend use188[] = {Backend::kAuto, Backend::kCpu, Backend::kSimt, Backend::kSm80, Backend::kSm90};
Backend use189(std::string_view a0) { return parse_backend(a0); }
std::string_view use190(Backend a0) { return name_of(a0); }
Backend use191(Backend a0, nvmatrix::Device a1, DType a2) { return resolve_backend(a0, a1, a2); }
Backend use192(Backend a0, const nvmatrix::GpuInfo & a1, const nvmatrix::CudaStatus & a2, DType a3) { return resolve_backend(a0, a1, a2, a3); }
static_assert(sizeof(ConvOptions) > 0);
ConvOptions use193(Backend a0, std::optional<int> a1) { return {a0, a1}; }
ConvOptions use194(Backend a0, std::optional<int> a1) { return {.backend = a0, .tile = a1}; }
static_assert(std::is_same_v<decltype(ConvOptions::backend), Backend>);
static_assert(std::is_same_v<decltype(ConvOptions::tile), std::optional<int>>);
void use195(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix * a4, const Output & a5) { return conv_forward(a0, a1, a2, a3, a4, a5); }
void use196(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix * a4, const Output & a5, const ConvOptions & a6) { return conv_forward(a0, a1, a2, a3, a4, a5, a6); }
void use197(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const Output & a4) { return conv_input_grad(a0, a1, a2, a3, a4); }
void use198(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const Output & a4, const ConvOptions & a5) { return conv_input_grad(a0, a1, a2, a3, a4, a5); }
void use199(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix & a4) { return conv_weight_grad(a0, a1, a2, a3, a4); }
void use200(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix & a4, bool a5, const ConvOptions & a6) { return conv_weight_grad(a0, a1, a2, a3, a4, a5, a6); }
bool use201(Backend a0, const ConvShape & a1, const PoolShape & a2) { return can_pool_in_conv(a0, a1, a2); }
bool use202(Backend a0, const ConvShape & a1) { return can_use_turned_weights(a0, a1); }
bool use203(Backend a0, const ConvShape & a1) { return can_sum_biases(a0, a1); }
void use204(Context & a0, const ConvShape & a1, const PoolShape & a2, const NVMatrix & a3, const NVMatrix & a4, const NVMatrix * a5, const Output & a6, const NVMatrix * a7) { return conv_pool_forward(a0, a1, a2, a3, a4, a5, a6, a7); }
void use205(Context & a0, const ConvShape & a1, const PoolShape & a2, const NVMatrix & a3, const NVMatrix & a4, const NVMatrix * a5, const Output & a6, const NVMatrix * a7, const ConvOptions & a8) { return conv_pool_forward(a0, a1, a2, a3, a4, a5, a6, a7, a8); }
void use206(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3) { return turn_weights(a0, a1, a2, a3); }
void use207(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const Output & a4) { return conv_turned_input_grad(a0, a1, a2, a3, a4); }
void use208(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const Output & a4, const ConvOptions & a5) { return conv_turned_input_grad(a0, a1, a2, a3, a4, a5); }
void use209(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix & a4, const NVMatrix & a5) { return conv_weight_and_bias_grad(a0, a1, a2, a3, a4, a5); }
void use210(Context & a0, const ConvShape & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix & a4, const NVMatrix & a5, bool a6, const ConvOptions & a7) { return conv_weight_and_bias_grad(a0, a1, a2, a3, a4, a5, a6, a7); }
}

#include <cudaconv/neuron.h>
namespace cudaconv {
static_assert(sizeof(Neuron) > 0);
Neuron use211(Neuron::Kind a0, double a1, double a2) { return {a0, a1, a2}; }
Neuron use212(Neuron::Kind a0, double a1, double a2) { return {.kind = a0, .a = a1, .b = a2}; }
const Neuron::Kind use213[] = {Neuron::Kind::kIdent, Neuron::Kind::kLogistic, Neuron::Kind::kRelu, Neuron::Kind::kBoundedRelu, Neuron::Kind::kSoftRelu, Neuron::Kind::kAbs, Neuron::Kind::kSquare, Neuron::Kind::kSqrt, Neuron::Kind::kTanh, Neuron::Kind::kLinear, Neuron::Kind::kLog, Neuron::Kind::kDoubleRelu, Neuron::Kind::kLeakyRelu, Neuron::Kind::kSilu, Neuron::Kind::kGelu};
static_assert(std::is_same_v<decltype(Neuron::kind), Neuron::Kind>);
static_assert(std::is_same_v<decltype(Neuron::a), double>);
static_assert(std::is_same_v<decltype(Neuron::b), double>);
bool use214(const Neuron &self) { return self.slope_needs_input(); }
void use215(Context & a0, const Neuron & a1, const NVMatrix & a2, const Output & a3) { return neuron_forward(a0, a1, a2, a3); }
void use216(Context & a0, const Neuron & a1, const NVMatrix & a2, const NVMatrix & a3, const Output & a4) { return neuron_backward(a0, a1, a2, a3, a4); }
void use217(Context & a0, const NVMatrix & a1, double a2, const NVMatrix * a3, const Output & a4) { return affine(a0, a1, a2, a3, a4); }
}

#include <cudaconv/batch_norm.h>
namespace cudaconv {
const Statistics use218[] = {Statistics::kStored, Statistics::kOfBatch, Statistics::kOfBatchAndStored};
static_assert(sizeof(BatchNorm) > 0);
BatchNorm use219(ImageShape a0, double a1, double a2, Statistics a3, Neuron a4) { return {a0, a1, a2, a3, a4}; }
BatchNorm use220(ImageShape a0, double a1, double a2, Statistics a3, Neuron a4) { return {.image = a0, .epsilon = a1, .keep = a2, .statistics = a3, .neuron = a4}; }
static_assert(std::is_same_v<decltype(BatchNorm::image), ImageShape>);
static_assert(std::is_same_v<decltype(BatchNorm::epsilon), double>);
static_assert(std::is_same_v<decltype(BatchNorm::keep), double>);
static_assert(std::is_same_v<decltype(BatchNorm::statistics), Statistics>);
static_assert(std::is_same_v<decltype(BatchNorm::neuron), Neuron>);
bool use221(Neuron::Kind a0) { return BatchNorm::can_apply(a0); }
static_assert(sizeof(BatchNormInputs) > 0);
BatchNormInputs use222(const NVMatrix & a0, const NVMatrix * a1, const NVMatrix & a2) { return {a0, a1, a2}; }
BatchNormInputs use223(const NVMatrix & a0, const NVMatrix * a1, const NVMatrix & a2) { return {.x = a0, .scales = a1, .biases = a2}; }
static_assert(std::is_same_v<decltype(BatchNormInputs::x), const NVMatrix &>);
static_assert(std::is_same_v<decltype(BatchNormInputs::scales), const NVMatrix *>);
static_assert(std::is_same_v<decltype(BatchNormInputs::biases), const NVMatrix &>);
static_assert(sizeof(BatchNormRecord) > 0);
BatchNormRecord use224(const NVMatrix * a0, const NVMatrix * a1) { return {a0, a1}; }
BatchNormRecord use225(const NVMatrix * a0, const NVMatrix * a1) { return {.moments = a0, .signs = a1}; }
static_assert(std::is_same_v<decltype(BatchNormRecord::moments), const NVMatrix *>);
static_assert(std::is_same_v<decltype(BatchNormRecord::signs), const NVMatrix *>);
void use226(Context & a0, const BatchNorm & a1, const BatchNormInputs & a2, const NVMatrix & a3, const NVMatrix & a4, const NVMatrix * a5, const NVMatrix & a6) { return batch_norm_forward(a0, a1, a2, a3, a4, a5, a6); }
void use227(Context & a0, const BatchNorm & a1, const BatchNormInputs & a2, const NVMatrix & a3, const NVMatrix & a4, const NVMatrix * a5, const NVMatrix & a6, const BatchNormRecord & a7) { return batch_norm_forward(a0, a1, a2, a3, a4, a5, a6, a7); }
static_assert(sizeof(BatchNormGrads) > 0);
BatchNormGrads use228(const NVMatrix * a0, const NVMatrix * a1, const NVMatrix * a2, const NVMatrix * a3, bool a4) { return {a0, a1, a2, a3, a4}; }
BatchNormGrads use229(const NVMatrix * a0, const NVMatrix * a1, const NVMatrix * a2, const NVMatrix * a3, bool a4) { return {.x = a0, .residual = a1, .scales = a2, .biases = a3, .accumulate_parameters = a4}; }
static_assert(std::is_same_v<decltype(BatchNormGrads::x), const NVMatrix *>);
static_assert(std::is_same_v<decltype(BatchNormGrads::residual), const NVMatrix *>);
static_assert(std::is_same_v<decltype(BatchNormGrads::scales), const NVMatrix *>);
static_assert(std::is_same_v<decltype(BatchNormGrads::biases), const NVMatrix *>);
static_assert(std::is_same_v<decltype(BatchNormGrads::accumulate_parameters), bool>);
void use230(Context & a0, const BatchNorm & a1, const BatchNormInputs & a2, const BatchNormRecord & a3, const NVMatrix & a4, const BatchNormGrads & a5) { return batch_norm_backward(a0, a1, a2, a3, a4, a5); }
}

#include <cudaconv/cross_map_norm.h>
namespace cudaconv {
static_assert(sizeof(CrossMapNorm) > 0);
CrossMapNorm use231(ImageShape a0, int a1, bool a2, double a3, double a4, double a5) { return {a0, a1, a2, a3, a4, a5}; }
CrossMapNorm use232(ImageShape a0, int a1, bool a2, double a3, double a4, double a5) { return {.image = a0, .size = a1, .blocked = a2, .scale = a3, .power = a4, .min_div = a5}; }
static_assert(std::is_same_v<decltype(CrossMapNorm::image), ImageShape>);
static_assert(std::is_same_v<decltype(CrossMapNorm::size), int>);
static_assert(std::is_same_v<decltype(CrossMapNorm::blocked), bool>);
static_assert(std::is_same_v<decltype(CrossMapNorm::scale), double>);
static_assert(std::is_same_v<decltype(CrossMapNorm::power), double>);
static_assert(std::is_same_v<decltype(CrossMapNorm::min_div), double>);
void use233(Context & a0, const CrossMapNorm & a1, const NVMatrix & a2, const Output & a3) { return cross_map_norm_forward(a0, a1, a2, a3); }
void use234(Context & a0, const CrossMapNorm & a1, const NVMatrix & a2, const NVMatrix & a3, const Output & a4) { return cross_map_norm_backward(a0, a1, a2, a3, a4); }
bool use235(nvmatrix::Device a0, DType a1, const CrossMapNorm & a2, const PoolShape & a3) { return can_pool_norm(a0, a1, a2, a3); }
void use236(Context & a0, const CrossMapNorm & a1, const PoolShape & a2, const NVMatrix & a3, const Output & a4, const NVMatrix * a5) { return norm_pool_forward(a0, a1, a2, a3, a4, a5); }
void use237(Context & a0, const CrossMapNorm & a1, const PoolShape & a2, const NVMatrix & a3, const NVMatrix & a4, const NVMatrix & a5, const Output & a6) { return norm_pool_backward(a0, a1, a2, a3, a4, a5, a6); }
}

#include <cudaconv/dropout.h>
namespace cudaconv {
void use238(Context & a0, const NVMatrix & a1, double a2, double a3, const StepKey & a4, const Output & a5) { return dropout(a0, a1, a2, a3, a4, a5); }
}

#include <convnet/errors.h>
namespace convnet {
namespace users { using convnet::Extent; }
namespace users { using convnet::ImageShape; }
namespace users { using convnet::concat; }
namespace users { using convnet::Context; }
namespace users { using convnet::Device; }
namespace users { using convnet::DeviceError; }
namespace users { using convnet::DType; }
namespace users { using convnet::Error; }
namespace users { using convnet::Index; }
namespace users { using convnet::NVMatrix; }
namespace users { using convnet::OutOfMemoryError; }
static_assert(sizeof(ConfigError) > 0);
static_assert(std::is_base_of_v<Error, ConfigError>);
static_assert(sizeof(DataError) > 0);
static_assert(std::is_base_of_v<Error, DataError>);
static_assert(sizeof(CheckpointError) > 0);
static_assert(std::is_base_of_v<Error, CheckpointError>);
static_assert(sizeof(DamageError) > 0);
static_assert(std::is_base_of_v<CheckpointError, DamageError>);
static_assert(sizeof(RankError) > 0);
static_assert(std::is_base_of_v<DeviceError, RankError>);
static_assert(sizeof(PeerError) > 0);
static_assert(std::is_base_of_v<Error, PeerError>);
static_assert(sizeof(DivergenceError) > 0);
static_assert(std::is_base_of_v<Error, DivergenceError>);
}

#include <convnet/comm/transport.h>
namespace convnet {
static_assert(std::is_same_v<Ranks, std::vector<int>>);
static_assert(sizeof(Transport) > 0);
struct UsersTransport : Transport {
  void add_group(const Ranks &) override;
  void sum(Context &, const Ranks &, const std::vector<const NVMatrix *> &) override;
  void broadcast(Context &, int, const NVMatrix &) override;
  void exchange(Context &, const std::vector<Transport::Transfer> &) override;
  void abandon() override;
  void leave() override;
};
static_assert(!std::is_abstract_v<UsersTransport>);
static_assert(sizeof(Transport::Transfer) > 0);
Transport::Transfer use239(int a0, const NVMatrix * a1, bool a2) { return {a0, a1, a2}; }
Transport::Transfer use240(int a0, const NVMatrix * a1, bool a2) { return {.peer = a0, .matrix = a1, .sends = a2}; }
static_assert(std::is_same_v<decltype(Transport::Transfer::peer), int>);
static_assert(std::is_same_v<decltype(Transport::Transfer::matrix), const NVMatrix *>);
static_assert(std::is_same_v<decltype(Transport::Transfer::sends), bool>);
void use241(Transport &self, const Ranks & a0) { return self.add_group(a0); }
void use242(Transport &self, Context & a0, const Ranks & a1, const std::vector<const NVMatrix *> & a2) { return self.sum(a0, a1, a2); }
void use243(Transport &self, Context & a0, int a1, const NVMatrix & a2) { return self.broadcast(a0, a1, a2); }
void use244(Transport &self, Context & a0, const std::vector<Transport::Transfer> & a1) { return self.exchange(a0, a1); }
void use245(Transport &self) { return self.abandon(); }
void use246(Transport &self) { return self.leave(); }
Index use247(const NVMatrix & a0) { return Transport::elements(a0); }
Index use248(const NVMatrix & a0) { return Transport::bytes(a0); }
static_assert(sizeof(Board) > 0);
Board use249(std::function<std::string (const std::string &)> a0, std::function<void ()> a1, std::function<Ranks ()> a2) { return {a0, a1, a2}; }
Board use250(std::function<std::string (const std::string &)> a0, std::function<void ()> a1, std::function<Ranks ()> a2) { return {.share = a0, .announce = a1, .announced = a2}; }
static_assert(std::is_same_v<decltype(Board::share), std::function<std::string (const std::string &)>>);
static_assert(std::is_same_v<decltype(Board::announce), std::function<void ()>>);
static_assert(std::is_same_v<decltype(Board::announced), std::function<Ranks ()>>);
}

#include <convnet/comm/team.h>
namespace convnet {
static_assert(std::is_same_v<decltype(kDefaultTimeoutSeconds), const double>);
static_assert(sizeof(Team) > 0);
std::shared_ptr<Team> use251() { return Team::alone(); }
std::shared_ptr<Team> use252(Device a0) { return Team::from_mpi(a0); }
std::shared_ptr<Team> use253(Device a0, double a1) { return Team::from_mpi(a0, a1); }
std::shared_ptr<Team> use254(Device a0, int a1, int a2, const Board & a3) { return Team::from_board(a0, a1, a2, a3); }
std::shared_ptr<Team> use255(Device a0, int a1, int a2, const Board & a3, double a4) { return Team::from_board(a0, a1, a2, a3, a4); }
int use256(const Team &self) { return self.rank(); }
int use257(const Team &self) { return self.size(); }
Device use258(const Team &self) { return self.device(); }
bool use259(const Team &self) { return self.communicates(); }
Ranks use260(const Team &self) { return self.everyone(); }
void use261(Team &self) { return self.leave(); }
void use262(Team &self, const Ranks & a0) { return self.add_group(a0); }
void use263(Team &self, Context & a0, const Ranks & a1, const std::vector<const NVMatrix *> & a2) { return self.sum(a0, a1, a2); }
void use264(Team &self, Context & a0, int a1, const NVMatrix & a2) { return self.broadcast(a0, a1, a2); }
void use265(Team &self, Context & a0, const std::vector<Transport::Transfer> & a1) { return self.exchange(a0, a1); }
void use266(Team &self, bool a0) { return self.mute(a0); }
void use267(Team &self, const std::function<void ()> & a0) { return self.watched(a0); }
std::vector<double> use268(Team &self, std::vector<double> a0) { return self.sum(a0); }
std::vector<double> use269(Team &self, const std::vector<double> & a0) { return self.gather(a0); }
Index use270(Team &self, Index a0) { return self.least(a0); }
std::string use271(Team &self, int a0, std::string a1) { return self.text_of(a0, a1); }
void use272(Team &self, const std::function<void ()> & a0) { return self.together(a0); }
bool use273(const Team &self) { return self.has_stopped_together(); }
void use274(Team &self, const std::vector<std::pair<std::string, std::string>> & a0) { return self.require_same(a0); }
}

#include <convnet/config/ini.h>
namespace convnet {
static_assert(std::is_same_v<decltype(kMaxConfigBytes), const Index>);
static_assert(sizeof(IniEntry) > 0);
IniEntry use275(std::string a0, std::string a1, int a2) { return {a0, a1, a2}; }
IniEntry use276(std::string a0, std::string a1, int a2) { return {.key = a0, .value = a1, .line = a2}; }
static_assert(std::is_same_v<decltype(IniEntry::key), std::string>);
static_assert(std::is_same_v<decltype(IniEntry::value), std::string>);
static_assert(std::is_same_v<decltype(IniEntry::line), int>);
static_assert(sizeof(IniSection) > 0);
IniSection use277(std::string a0, int a1, std::map<std::string, IniEntry> a2) { return {a0, a1, a2}; }
IniSection use278(std::string a0, int a1, std::map<std::string, IniEntry> a2) { return {.name = a0, .line = a1, .entries = a2}; }
static_assert(std::is_same_v<decltype(IniSection::name), std::string>);
static_assert(std::is_same_v<decltype(IniSection::line), int>);
static_assert(std::is_same_v<decltype(IniSection::entries), std::map<std::string, IniEntry>>);
static_assert(sizeof(IniFile) > 0);
IniFile use279() { return IniFile(); }
IniFile use280(std::string a0, std::string_view a1) { return IniFile(a0, a1); }
IniFile use281(const std::filesystem::path & a0) { return IniFile::read(a0); }
const std::string & use282(const IniFile &self) { return self.name(); }
const std::vector<IniSection> & use283(const IniFile &self) { return self.sections(); }
const IniSection & use284(const IniFile &self) { return self.defaults(); }
const IniSection * use285(const IniFile &self, const std::string & a0) { return self.find(a0); }
const IniEntry * use286(const IniFile &self, const IniSection * a0, std::string_view a1) { return self.find(a0, a1); }
std::string use287(const IniFile &self, const IniSection * a0, const IniEntry & a1, std::vector<const IniEntry *> & a2) { return self.expand(a0, a1, a2); }
std::string use288(const IniFile &self, int a0) { return self.where(a0); }
}

#include <convnet/config/key.h>
namespace convnet {
const Dialect use289[] = {Dialect::kV1, Dialect::kV2, Dialect::kV3};
std::string_view use290(Dialect a0) { return name_of(a0); }
Dialect use291(std::string_view a0) { return parse_dialect(a0); }
static_assert(std::is_same_v<Dialects, unsigned int>);
static_assert(std::is_same_v<decltype(kV1), const Dialects>);
static_assert(std::is_same_v<decltype(kV2), const Dialects>);
static_assert(std::is_same_v<decltype(kV3), const Dialects>);
static_assert(std::is_same_v<decltype(kOld), const Dialects>);
static_assert(std::is_same_v<decltype(kEveryDialect), const Dialects>);
bool use292(Dialects a0, Dialect a1) { return contains(a0, a1); }
static_assert(sizeof(Key) > 0);
Key use293(std::string a0, std::string a1, Key::Kind a2, Key::Count a3, double a4, double a5, std::vector<std::string> a6, bool a7, std::optional<std::string> a8, Dialects a9, std::string a10, Dialects a11, Dialects a12, std::string a13, bool a14) { return {a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13, a14}; }
Key use294(std::string a0, std::string a1, Key::Kind a2, Key::Count a3, double a4, double a5, std::vector<std::string> a6, bool a7, std::optional<std::string> a8, Dialects a9, std::string a10, Dialects a11, Dialects a12, std::string a13, bool a14) { return {.name = a0, .meaning = a1, .kind = a2, .count = a3, .least = a4, .most = a5, .choices = a6, .is_parameter = a7, .fallback = a8, .special = a9, .special_fallback = a10, .required = a11, .readers = a12, .v1_definition_name = a13, .v1_reads_usual_place = a14}; }
const Key::Kind use295[] = {Key::Kind::kInteger, Key::Kind::kReal, Key::Kind::kFlag, Key::Kind::kChoice, Key::Kind::kText, Key::Kind::kSchedule};
const Key::Count use296[] = {Key::Count::kOne, Key::Count::kPerInput, Key::Count::kList};
Key use297(std::string a0, std::string a1) { return Key::integer(a0, a1); }
Key use298(std::string a0, std::string a1) { return Key::real(a0, a1); }
Key use299(std::string a0, std::string a1) { return Key::flag(a0, a1); }
Key use300(std::string a0, std::vector<std::string> a1, std::string a2) { return Key::choice(a0, a1, a2); }
Key use301(std::string a0, std::string a1) { return Key::text(a0, a1); }
Key use302(std::string a0, std::string a1) { return Key::schedule(a0, a1); }
Key use303(std::string a0, std::string a1) { return Key::unused(a0, a1); }
Key & use304(Key &self, double a0) { return self.from(a0); }
Key & use305(Key &self, double a0, double a1) { return self.range(a0, a1); }
Key & use306(Key &self) { return self.per_input(); }
Key & use307(Key &self) { return self.list(); }
Key & use308(Key &self) { return self.parameter(); }
Key & use309(Key &self, std::string a0) { return self.otherwise(a0); }
Key & use310(Key &self, Dialects a0, std::string a1) { return self.otherwise_in(a0, a1); }
Key & use311(Key &self, Dialects a0) { return self.required_in(a0); }
Key & use312(Key &self, Dialects a0) { return self.only_in(a0); }
Key & use313(Key &self, std::string a0, bool a1) { return self.in_v1_definition(a0, a1); }
std::optional<std::string> use314(const Key &self, Dialect a0) { return self.fallback_for(a0); }
static_assert(std::is_same_v<decltype(Key::name), std::string>);
static_assert(std::is_same_v<decltype(Key::meaning), std::string>);
static_assert(std::is_same_v<decltype(Key::kind), Key::Kind>);
static_assert(std::is_same_v<decltype(Key::count), Key::Count>);
static_assert(std::is_same_v<decltype(Key::least), double>);
static_assert(std::is_same_v<decltype(Key::most), double>);
static_assert(std::is_same_v<decltype(Key::choices), std::vector<std::string>>);
static_assert(std::is_same_v<decltype(Key::is_parameter), bool>);
static_assert(std::is_same_v<decltype(Key::fallback), std::optional<std::string>>);
static_assert(std::is_same_v<decltype(Key::special), Dialects>);
static_assert(std::is_same_v<decltype(Key::special_fallback), std::string>);
static_assert(std::is_same_v<decltype(Key::required), Dialects>);
static_assert(std::is_same_v<decltype(Key::readers), Dialects>);
static_assert(std::is_same_v<decltype(Key::v1_definition_name), std::string>);
static_assert(std::is_same_v<decltype(Key::v1_reads_usual_place), bool>);
static_assert(std::is_same_v<Keys, std::vector<Key>>);
Keys use315(Keys a0, const Keys & a1) { return operator+(a0, a1); }
}

#include <convnet/config/schedule.h>
namespace convnet {
static_assert(sizeof(Schedule) > 0);
Schedule use316(std::string_view a0) { return Schedule::parse(a0); }
double use317(const Schedule &self, double a0) { return self.at(a0); }
bool use318(const Schedule &self) { return self.frozen(); }
bool use319(const Schedule &self, double a0) { return self.has_ended(a0); }
bool use320(const Schedule &self, const Schedule & a0) { return self.operator==(a0); }
}

#include <convnet/config/spec.h>
namespace convnet {
static_assert(std::is_same_v<decltype(kMaxLayers), const Index>);
static_assert(std::is_same_v<decltype(kMaxLayerInputs), const Index>);
static_assert(sizeof(Setting) > 0);
Setting use321(std::string a0, std::string a1) { return {a0, a1}; }
Setting use322(std::string a0, std::string a1) { return {.text = a0, .where = a1}; }
static_assert(std::is_same_v<decltype(Setting::text), std::string>);
static_assert(std::is_same_v<decltype(Setting::where), std::string>);
static_assert(sizeof(LayerSpec) > 0);
LayerSpec use323(std::string a0, std::string a1, std::string a2, std::vector<std::string> a3, std::string a4, std::string a5, std::map<std::string, Setting> a6) { return {a0, a1, a2, a3, a4, a5, a6}; }
LayerSpec use324(std::string a0, std::string a1, std::string a2, std::vector<std::string> a3, std::string a4, std::string a5, std::map<std::string, Setting> a6) { return {.name = a0, .type = a1, .where = a2, .inputs = a3, .inputs_where = a4, .source = a5, .settings = a6}; }
static_assert(std::is_same_v<decltype(LayerSpec::name), std::string>);
static_assert(std::is_same_v<decltype(LayerSpec::type), std::string>);
static_assert(std::is_same_v<decltype(LayerSpec::where), std::string>);
static_assert(std::is_same_v<decltype(LayerSpec::inputs), std::vector<std::string>>);
static_assert(std::is_same_v<decltype(LayerSpec::inputs_where), std::string>);
static_assert(std::is_same_v<decltype(LayerSpec::source), std::string>);
static_assert(std::is_same_v<decltype(LayerSpec::settings), std::map<std::string, Setting>>);
static_assert(sizeof(NetSpec) > 0);
NetSpec use325(Dialect a0, bool a1, std::vector<LayerSpec> a2, std::map<std::string, Setting> a3) { return {a0, a1, a2, a3}; }
NetSpec use326(Dialect a0, bool a1, std::vector<LayerSpec> a2, std::map<std::string, Setting> a3) { return {.dialect = a0, .nominal_divisor = a1, .layers = a2, .run = a3}; }
static_assert(std::is_same_v<decltype(NetSpec::dialect), Dialect>);
static_assert(std::is_same_v<decltype(NetSpec::nominal_divisor), bool>);
static_assert(std::is_same_v<decltype(NetSpec::layers), std::vector<LayerSpec>>);
static_assert(std::is_same_v<decltype(NetSpec::run), std::map<std::string, Setting>>);
std::string use327(const NetSpec & a0) { return to_json(a0); }
NetSpec use328(std::string_view a0, const std::string & a1) { return spec_from_json(a0, a1); }
}

#include <convnet/config/options.h>
namespace convnet {
static_assert(sizeof(Options) > 0);
Options use329(const LayerSpec & a0, const Keys & a1, Dialect a2) { return Options(a0, a1, a2); }
int use330(const Options &self, const std::string & a0) { return self.count(a0); }
bool use331(const Options &self, const std::string & a0) { return self.has(a0); }
const std::string & use332(const Options &self, const std::string & a0) { return self.text(a0); }
const std::string & use333(const Options &self, const std::string & a0, int a1) { return self.text(a0, a1); }
int use334(const Options &self, const std::string & a0) { return self.integer(a0); }
int use335(const Options &self, const std::string & a0, int a1) { return self.integer(a0, a1); }
double use336(const Options &self, const std::string & a0) { return self.real(a0); }
double use337(const Options &self, const std::string & a0, int a1) { return self.real(a0, a1); }
bool use338(const Options &self, const std::string & a0) { return self.flag(a0); }
bool use339(const Options &self, const std::string & a0, int a1) { return self.flag(a0, a1); }
Schedule use340(const Options &self, const std::string & a0) { return self.schedule(a0); }
Schedule use341(const Options &self, const std::string & a0, int a1) { return self.schedule(a0, a1); }
}

#include <convnet/config/reader.h>
namespace convnet {
static_assert(sizeof(ReadOptions) > 0);
ReadOptions use342(std::optional<Dialect> a0, bool a1, std::function<void (const std::string &)> a2) { return {a0, a1, a2}; }
ReadOptions use343(std::optional<Dialect> a0, bool a1, std::function<void (const std::string &)> a2) { return {.dialect = a0, .strict = a1, .warn = a2}; }
static_assert(std::is_same_v<decltype(ReadOptions::dialect), std::optional<Dialect>>);
static_assert(std::is_same_v<decltype(ReadOptions::strict), bool>);
static_assert(std::is_same_v<decltype(ReadOptions::warn), std::function<void (const std::string &)>>);
NetSpec use344(const IniFile & a0, const IniFile & a1) { return read_config(a0, a1); }
NetSpec use345(const IniFile & a0, const IniFile & a1, const ReadOptions & a2) { return read_config(a0, a1, a2); }
void use346(NetSpec & a0, const IniFile & a1) { return reread_parameters(a0, a1); }
void use347(NetSpec & a0, const IniFile & a1, const ReadOptions & a2) { return reread_parameters(a0, a1, a2); }
}

#include <convnet/data/preprocessing.h>
namespace convnet {
static_assert(sizeof(Preprocessing) > 0);
Preprocessing use348(cudaconv::ImageTransform a0, std::vector<float> a1, std::vector<cudaconv::View> a2, std::vector<float> a3) { return {a0, a1, a2, a3}; }
Preprocessing use349(cudaconv::ImageTransform a0, std::vector<float> a1, std::vector<cudaconv::View> a2, std::vector<float> a3) { return {.transform = a0, .mean = a1, .views = a2, .deviations = a3}; }
static_assert(std::is_same_v<decltype(Preprocessing::transform), cudaconv::ImageTransform>);
static_assert(std::is_same_v<decltype(Preprocessing::mean), std::vector<float>>);
static_assert(std::is_same_v<decltype(Preprocessing::views), std::vector<cudaconv::View>>);
static_assert(std::is_same_v<decltype(Preprocessing::deviations), std::vector<float>>);
ImageShape use350(const Preprocessing &self) { return self.output(); }
void use351(const Preprocessing &self) { return self.validate(); }
}

#include <convnet/kernels/clock.h>
namespace convnet {
static_assert(sizeof(Halt) > 0);
Halt use352(Index a0, Index a1) { return {a0, a1}; }
Halt use353(Index a0, Index a1) { return {.step = a0, .cursor = a1}; }
static_assert(std::is_same_v<decltype(Halt::step), Index>);
static_assert(std::is_same_v<decltype(Halt::cursor), Index>);
bool use354(const Halt &self) { return self.operator bool(); }
static_assert(sizeof(Clock) > 0);
Clock use355(cudaconv::StepState a0, Index a1, Halt a2) { return {a0, a1, a2}; }
Clock use356(cudaconv::StepState a0, Index a1, Halt a2) { return {.state = a0, .rate_row = a1, .halt = a2}; }
static_assert(std::is_same_v<decltype(Clock::state), cudaconv::StepState>);
static_assert(std::is_same_v<decltype(Clock::rate_row), Index>);
static_assert(std::is_same_v<decltype(Clock::halt), Halt>);
static_assert(sizeof(RateRef) > 0);
RateRef use357(const NVMatrix & a0, const NVMatrix & a1, Index a2) { return RateRef(a0, a1, a2); }
double use358(const RateRef &self) { return self.get(); }
bool use359(const RateRef &self) { return self.halted(); }
static_assert(std::is_same_v<decltype(RateRef::clock), const Clock *>);
static_assert(std::is_same_v<decltype(RateRef::first), const double *>);
static_assert(std::is_same_v<decltype(RateRef::stride), Index>);
void use360(Context & a0, const NVMatrix & a1, Index a2, bool a3) { return advance_clock(a0, a1, a2, a3); }
void use361(Context & a0, const NVMatrix & a1, const NVMatrix & a2) { return halt_unless_finite(a0, a1, a2); }
}

#include <convnet/kernels/update.h>
namespace convnet {
static_assert(sizeof(Constraint) > 0);
Constraint use362(Index a0, double a1, bool a2, double a3, double a4) { return {a0, a1, a2, a3, a4}; }
Constraint use363(Index a0, double a1, bool a2, double a3, double a4) { return {.bank_rows = a0, .ball = a1, .ball_only_shrinks = a2, .spread_min = a3, .spread_max = a4}; }
static_assert(std::is_same_v<decltype(Constraint::bank_rows), Index>);
static_assert(std::is_same_v<decltype(Constraint::ball), double>);
static_assert(std::is_same_v<decltype(Constraint::ball_only_shrinks), bool>);
static_assert(std::is_same_v<decltype(Constraint::spread_min), double>);
static_assert(std::is_same_v<decltype(Constraint::spread_max), double>);
bool use364(const Constraint &self) { return self.active(); }
static_assert(sizeof(Optimizer) > 0);
Optimizer use365(Optimizer::Kind a0, double a1, double a2, double a3, int a4, double a5) { return {a0, a1, a2, a3, a4, a5}; }
Optimizer use366(Optimizer::Kind a0, double a1, double a2, double a3, int a4, double a5) { return {.kind = a0, .momentum = a1, .decay = a2, .beta2 = a3, .muon_rounds = a4, .muon_norm = a5}; }
const Optimizer::Kind use367[] = {Optimizer::Kind::kSgd, Optimizer::Kind::kNesterov, Optimizer::Kind::kAdamW, Optimizer::Kind::kMuon};
static_assert(std::is_same_v<decltype(Optimizer::kind), Optimizer::Kind>);
static_assert(std::is_same_v<decltype(Optimizer::momentum), double>);
static_assert(std::is_same_v<decltype(Optimizer::decay), double>);
static_assert(std::is_same_v<decltype(Optimizer::beta2), double>);
static_assert(std::is_same_v<decltype(Optimizer::muon_rounds), int>);
static_assert(std::is_same_v<decltype(Optimizer::muon_norm), double>);
bool use368(const Optimizer &self) { return self.is_sgd(); }
static_assert(sizeof(UpdateSettings) > 0);
UpdateSettings use369(Optimizer a0, double a1, bool a2, bool a3) { return {a0, a1, a2, a3}; }
UpdateSettings use370(Optimizer a0, double a1, bool a2, bool a3) { return {.optimizer = a0, .gradient_scale = a1, .gradient_has_rate = a2, .clears_gradient = a3}; }
static_assert(std::is_same_v<decltype(UpdateSettings::optimizer), Optimizer>);
static_assert(std::is_same_v<decltype(UpdateSettings::gradient_scale), double>);
static_assert(std::is_same_v<decltype(UpdateSettings::gradient_has_rate), bool>);
static_assert(std::is_same_v<decltype(UpdateSettings::clears_gradient), bool>);
static_assert(sizeof(UpdateStep) > 0);
static_assert(std::is_base_of_v<UpdateSettings, UpdateStep>);
static_assert(std::is_same_v<decltype(UpdateStep::rate), RateRef>);
static_assert(sizeof(UpdateState) > 0);
UpdateState use371(const NVMatrix & a0, const NVMatrix & a1, const NVMatrix * a2) { return {a0, a1, a2}; }
UpdateState use372(const NVMatrix & a0, const NVMatrix & a1, const NVMatrix * a2) { return {.values = a0, .increments = a1, .narrow = a2}; }
static_assert(std::is_same_v<decltype(UpdateState::values), const NVMatrix &>);
static_assert(std::is_same_v<decltype(UpdateState::increments), const NVMatrix &>);
static_assert(std::is_same_v<decltype(UpdateState::narrow), const NVMatrix *>);
void use373(Context & a0, const UpdateStep & a1, const NVMatrix & a2, const UpdateState & a3) { return sgd_update(a0, a1, a2, a3); }
void use374(Context & a0, const UpdateStep & a1, const NVMatrix & a2, const NVMatrix & a3, const UpdateState & a4) { return sgd_update_by_product(a0, a1, a2, a3, a4); }
static_assert(sizeof(UpdateCount) > 0);
UpdateCount use375(Index a0, Index a1, Index a2) { return {a0, a1, a2}; }
UpdateCount use376(Index a0, Index a1, Index a2) { return {.passes = a0, .pass = a1, .period = a2}; }
static_assert(std::is_same_v<decltype(UpdateCount::passes), Index>);
static_assert(std::is_same_v<decltype(UpdateCount::pass), Index>);
static_assert(std::is_same_v<decltype(UpdateCount::period), Index>);
void use377(Context & a0, const UpdateStep & a1, UpdateCount a2, const NVMatrix & a3, const UpdateState & a4, const NVMatrix & a5) { return adamw_update(a0, a1, a2, a3, a4, a5); }
static_assert(sizeof(MuonSpace) > 0);
MuonSpace use378(const NVMatrix & a0, const NVMatrix & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix & a4) { return {a0, a1, a2, a3, a4}; }
MuonSpace use379(const NVMatrix & a0, const NVMatrix & a1, const NVMatrix & a2, const NVMatrix & a3, const NVMatrix & a4) { return {.step = a0, .next_step = a1, .gram = a2, .polynomial = a3, .norms = a4}; }
static_assert(std::is_same_v<decltype(MuonSpace::step), const NVMatrix &>);
static_assert(std::is_same_v<decltype(MuonSpace::next_step), const NVMatrix &>);
static_assert(std::is_same_v<decltype(MuonSpace::gram), const NVMatrix &>);
static_assert(std::is_same_v<decltype(MuonSpace::polynomial), const NVMatrix &>);
static_assert(std::is_same_v<decltype(MuonSpace::norms), const NVMatrix &>);
void use380(Context & a0, const UpdateStep & a1, const NVMatrix & a2, const UpdateState & a3, const MuonSpace & a4) { return muon_update(a0, a1, a2, a3, a4); }
void use381(Context & a0, const Constraint & a1, const NVMatrix & a2, const NVMatrix * a3) { return constrain(a0, a1, a2, a3); }
void use382(Context & a0, const NVMatrix & a1, RateRef a2, const NVMatrix & a3, bool a4) { return add_at_rate(a0, a1, a2, a3, a4); }
}

#include <convnet/random.h>
namespace convnet {
std::uint32_t use383(std::string_view a0) { return random_stream(a0); }
std::vector<std::int32_t> use384(Index a0, std::uint64_t a1, std::string_view a2, Index a3) { return random_order(a0, a1, a2, a3); }
}

#include <convnet/layers/layer.h>
namespace convnet {
static_assert(sizeof(Shape) > 0);
Shape use385(ImageShape a0, bool a1) { return {a0, a1}; }
Shape use386(ImageShape a0, bool a1) { return {.image = a0, .is_flat = a1}; }
Shape use387(int a0) { return Shape::flat(a0); }
Index use388(const Shape &self) { return self.size(); }
bool use389(const Shape &self, const Shape & a0) { return self.operator==(a0); }
static_assert(std::is_same_v<decltype(Shape::image), ImageShape>);
static_assert(std::is_same_v<decltype(Shape::is_flat), bool>);
std::ostream & use390(std::ostream & a0, const Shape & a1) { return operator<<(a0, a1); }
const InputKind use391[] = {InputKind::kStorage, InputKind::kWide, InputKind::kLikeOutput, InputKind::kLabels};
const OutputKind use392[] = {OutputKind::kStorage, OutputKind::kWideIfWanted, OutputKind::kWide};
const Start use393[] = {Start::kNormal, Start::kUniform, Start::kIdentity, Start::kWhitening};
static_assert(sizeof(ParameterSpec) > 0);
ParameterSpec use394(std::string a0, bool a1, bool a2, Index a3, Index a4, Start a5, double a6, std::string a7, std::optional<cudaconv::ConvShape> a8, std::string a9, int a10, bool a11, Schedule a12, Optimizer a13, int a14, Constraint a15) { return {a0, a1, a2, a3, a4, a5, a6, a7, a8, a9, a10, a11, a12, a13, a14, a15}; }
ParameterSpec use395(std::string a0, bool a1, bool a2, Index a3, Index a4, Start a5, double a6, std::string a7, std::optional<cudaconv::ConvShape> a8, std::string a9, int a10, bool a11, Schedule a12, Optimizer a13, int a14, Constraint a15) { return {.name = a0, .is_bias = a1, .is_statistic = a2, .rows = a3, .cols = a4, .start = a5, .initial = a6, .init_function = a7, .conv = a8, .source_layer = a9, .source_index = a10, .takes_owners_rate = a11, .rate = a12, .optimizer = a13, .update_period = a14, .constraint = a15}; }
static_assert(std::is_same_v<decltype(ParameterSpec::name), std::string>);
static_assert(std::is_same_v<decltype(ParameterSpec::is_bias), bool>);
static_assert(std::is_same_v<decltype(ParameterSpec::is_statistic), bool>);
static_assert(std::is_same_v<decltype(ParameterSpec::rows), Index>);
static_assert(std::is_same_v<decltype(ParameterSpec::cols), Index>);
static_assert(std::is_same_v<decltype(ParameterSpec::start), Start>);
static_assert(std::is_same_v<decltype(ParameterSpec::initial), double>);
static_assert(std::is_same_v<decltype(ParameterSpec::init_function), std::string>);
static_assert(std::is_same_v<decltype(ParameterSpec::conv), std::optional<cudaconv::ConvShape>>);
static_assert(std::is_same_v<decltype(ParameterSpec::source_layer), std::string>);
static_assert(std::is_same_v<decltype(ParameterSpec::source_index), int>);
static_assert(std::is_same_v<decltype(ParameterSpec::takes_owners_rate), bool>);
static_assert(std::is_same_v<decltype(ParameterSpec::rate), Schedule>);
static_assert(std::is_same_v<decltype(ParameterSpec::optimizer), Optimizer>);
static_assert(std::is_same_v<decltype(ParameterSpec::update_period), int>);
static_assert(std::is_same_v<decltype(ParameterSpec::constraint), Constraint>);
static_assert(sizeof(LayerInfo) > 0);
LayerInfo use396(std::string a0, Shape a1, OutputKind a2, std::vector<InputKind> a3, std::vector<ParameterSpec> a4, double a5) { return {a0, a1, a2, a3, a4, a5}; }
LayerInfo use397(std::string a0, Shape a1, OutputKind a2, std::vector<InputKind> a3, std::vector<ParameterSpec> a4, double a5) { return {.title = a0, .output = a1, .output_kind = a2, .input_kinds = a3, .parameters = a4, .flops = a5}; }
static_assert(std::is_same_v<decltype(LayerInfo::title), std::string>);
static_assert(std::is_same_v<decltype(LayerInfo::output), Shape>);
static_assert(std::is_same_v<decltype(LayerInfo::output_kind), OutputKind>);
static_assert(std::is_same_v<decltype(LayerInfo::input_kinds), std::vector<InputKind>>);
static_assert(std::is_same_v<decltype(LayerInfo::parameters), std::vector<ParameterSpec>>);
static_assert(std::is_same_v<decltype(LayerInfo::flops), double>);
static_assert(sizeof(InitRequest) > 0);
InitRequest use398(InitRequest::Kind a0, std::string a1, std::string a2, int a3, std::vector<Index> a4) { return {a0, a1, a2, a3, a4}; }
InitRequest use399(InitRequest::Kind a0, std::string a1, std::string a2, int a3, std::vector<Index> a4) { return {.kind = a0, .function = a1, .layer = a2, .input = a3, .shape = a4}; }
const InitRequest::Kind use400[] = {InitRequest::Kind::kWeights, InitRequest::Kind::kBiases, InitRequest::Kind::kConnections};
static_assert(std::is_same_v<decltype(InitRequest::kind), InitRequest::Kind>);
static_assert(std::is_same_v<decltype(InitRequest::function), std::string>);
static_assert(std::is_same_v<decltype(InitRequest::layer), std::string>);
static_assert(std::is_same_v<decltype(InitRequest::input), int>);
static_assert(std::is_same_v<decltype(InitRequest::shape), std::vector<Index>>);
static_assert(std::is_same_v<InitFunction, std::function<NVMatrix (const InitRequest &)>>);
static_assert(sizeof(LayerSetup) > 0);
LayerSetup use401(const Options & a0, LayerSpec & a1, std::vector<LayerSetup::Input> a2, const NetSpec & a3, const std::vector<Shape> & a4, std::uint64_t a5, const InitFunction & a6, int a7) { return {a0, a1, a2, a3, a4, a5, a6, a7}; }
LayerSetup use402(const Options & a0, LayerSpec & a1, std::vector<LayerSetup::Input> a2, const NetSpec & a3, const std::vector<Shape> & a4, std::uint64_t a5, const InitFunction & a6, int a7) { return {.options = a0, .spec = a1, .inputs = a2, .net = a3, .data = a4, .seed = a5, .init_function = a6, .classes = a7}; }
static_assert(sizeof(LayerSetup::Input) > 0);
LayerSetup::Input use403(Shape a0, const LayerSpec * a1, const Layer * a2) { return {a0, a1, a2}; }
LayerSetup::Input use404(Shape a0, const LayerSpec * a1, const Layer * a2) { return {.shape = a0, .spec = a1, .layer = a2}; }
static_assert(std::is_same_v<decltype(LayerSetup::Input::shape), Shape>);
static_assert(std::is_same_v<decltype(LayerSetup::Input::spec), const LayerSpec *>);
static_assert(std::is_same_v<decltype(LayerSetup::Input::layer), const Layer *>);
static_assert(std::is_same_v<decltype(LayerSetup::options), const Options &>);
static_assert(std::is_same_v<decltype(LayerSetup::spec), LayerSpec &>);
static_assert(std::is_same_v<decltype(LayerSetup::inputs), std::vector<LayerSetup::Input>>);
static_assert(std::is_same_v<decltype(LayerSetup::net), const NetSpec &>);
static_assert(std::is_same_v<decltype(LayerSetup::data), const std::vector<Shape> &>);
static_assert(std::is_same_v<decltype(LayerSetup::seed), std::uint64_t>);
static_assert(std::is_same_v<decltype(LayerSetup::init_function), const InitFunction &>);
static_assert(std::is_same_v<decltype(LayerSetup::classes), int>);
int use405(const LayerSetup &self) { return self.input_count(); }
ImageShape use406(const LayerSetup &self) { return self.image(); }
ImageShape use407(const LayerSetup &self, int a0) { return self.image(a0); }
ImageShape use408(const LayerSetup &self, int a0, int a1) { return self.image_of(a0, a1); }
void use409(const LayerSetup &self) { return self.require_equal_sizes(); }
int use410(const LayerSetup &self, Index a0) { return self.checked_size(a0); }
static_assert(sizeof(Layer) > 0);
struct UsersLayer : Layer {
  void forward(LayerPass &) const override;
  void backward(LayerPass &) const override;
};
static_assert(!std::is_abstract_v<UsersLayer>);
const LayerInfo & use411(const Layer &self) { return self.info(); }
void use412(const Layer &self, LayerPass & a0) { return self.forward(a0); }
void use413(const Layer &self, LayerPass & a0) { return self.backward(a0); }
Key use414() { return channels_key(); }
Key use415() { return rounding_key(); }
}

#include <convnet/train/costs.h>
namespace convnet {
static_assert(sizeof(CostReport) > 0);
CostReport use416(std::vector<CostReport::Entry> a0, Index a1) { return {a0, a1}; }
CostReport use417(std::vector<CostReport::Entry> a0, Index a1) { return {.sums = a0, .cases = a1}; }
static_assert(sizeof(CostReport::Entry) > 0);
CostReport::Entry use418(std::string a0, std::vector<double> a1) { return {a0, a1}; }
CostReport::Entry use419(std::string a0, std::vector<double> a1) { return {.name = a0, .numbers = a1}; }
static_assert(std::is_same_v<decltype(CostReport::Entry::name), std::string>);
static_assert(std::is_same_v<decltype(CostReport::Entry::numbers), std::vector<double>>);
static_assert(std::is_same_v<decltype(CostReport::sums), std::vector<CostReport::Entry>>);
static_assert(std::is_same_v<decltype(CostReport::cases), Index>);
CostReport & use420(CostReport &self, const CostReport & a0) { return self.operator+=(a0); }
const CostReport::Entry * use421(const CostReport &self) { return self.diverged(); }
CostReport use422(const Graph & a0, const std::vector<double> & a1, Index a2) { return collect_costs(a0, a1, a2); }
std::vector<CostReport::Entry> use423(const Graph & a0, const CostReport & a1) { return summarize(a0, a1); }
}

#include <convnet/train/sweep_state.h>
namespace convnet {
static_assert(sizeof(SweepState) > 0);
SweepState use424(Index a0, Index a1, std::vector<double> a2) { return {a0, a1, a2}; }
SweepState use425(Index a0, Index a1, std::vector<double> a2) { return {.cases = a0, .done = a1, .sums = a2}; }
static_assert(std::is_same_v<decltype(SweepState::cases), Index>);
static_assert(std::is_same_v<decltype(SweepState::done), Index>);
static_assert(std::is_same_v<decltype(SweepState::sums), std::vector<double>>);
static_assert(std::is_same_v<Poll, std::function<void (Index)>>);
}

#include <convnet/train/snapshot.h>
namespace convnet {
static_assert(std::is_same_v<StateDict, std::map<std::string, NVMatrix>>);
static_assert(std::is_same_v<decltype(kIncrementsSuffix), const char *const>);
static_assert(std::is_same_v<decltype(kSquaresSuffix), const char *const>);
static_assert(std::is_same_v<decltype(kAccumulatorSuffix), const char *const>);
static_assert(sizeof(Position) > 0);
Position use426(int a0, int a1) { return {a0, a1}; }
Position use427(int a0, int a1) { return {.epoch = a0, .batch = a1}; }
static_assert(std::is_same_v<decltype(Position::epoch), int>);
static_assert(std::is_same_v<decltype(Position::batch), int>);
bool use428(const Position &self, const Position & a0) { return self.operator==(a0); }
static_assert(sizeof(RunRecord) > 0);
RunRecord use429(Position a0, std::optional<RunRecord::Unfinished> a1, std::vector<RunRecord::Entry> a2, std::vector<RunRecord::Entry> a3, std::vector<std::string> a4, std::string a5) { return {a0, a1, a2, a3, a4, a5}; }
RunRecord use430(Position a0, std::optional<RunRecord::Unfinished> a1, std::vector<RunRecord::Entry> a2, std::vector<RunRecord::Entry> a3, std::vector<std::string> a4, std::string a5) { return {.position = a0, .unfinished = a1, .train_history = a2, .test_history = a3, .class_names = a4, .flags = a5}; }
static_assert(sizeof(RunRecord::Entry) > 0);
RunRecord::Entry use431(Position a0, CostReport a1) { return {a0, a1}; }
RunRecord::Entry use432(Position a0, CostReport a1) { return {.position = a0, .costs = a1}; }
static_assert(std::is_same_v<decltype(RunRecord::Entry::position), Position>);
static_assert(std::is_same_v<decltype(RunRecord::Entry::costs), CostReport>);
static_assert(sizeof(RunRecord::Unfinished) > 0);
RunRecord::Unfinished use433(Position a0, SweepState a1) { return {a0, a1}; }
RunRecord::Unfinished use434(Position a0, SweepState a1) { return {.position = a0, .state = a1}; }
static_assert(std::is_same_v<decltype(RunRecord::Unfinished::position), Position>);
static_assert(std::is_same_v<decltype(RunRecord::Unfinished::state), SweepState>);
static_assert(std::is_same_v<decltype(RunRecord::position), Position>);
static_assert(std::is_same_v<decltype(RunRecord::unfinished), std::optional<RunRecord::Unfinished>>);
static_assert(std::is_same_v<decltype(RunRecord::train_history), std::vector<RunRecord::Entry>>);
static_assert(std::is_same_v<decltype(RunRecord::test_history), std::vector<RunRecord::Entry>>);
static_assert(std::is_same_v<decltype(RunRecord::class_names), std::vector<std::string>>);
static_assert(std::is_same_v<decltype(RunRecord::flags), std::string>);
static_assert(sizeof(Snapshot) > 0);
Snapshot use435(NetSpec a0, std::vector<Shape> a1, Index a2, std::uint64_t a3, Index a4, StateDict a5, std::optional<Preprocessing> a6, RunRecord a7) { return {a0, a1, a2, a3, a4, std::move(a5), a6, std::move(a7)}; }
Snapshot use436(NetSpec a0, std::vector<Shape> a1, Index a2, std::uint64_t a3, Index a4, StateDict a5, std::optional<Preprocessing> a6, RunRecord a7) { return {.spec = a0, .data = a1, .batch_size = a2, .seed = a3, .step = a4, .tensors = std::move(a5), .preprocessing = a6, .record = std::move(a7)}; }
static_assert(std::is_same_v<decltype(Snapshot::spec), NetSpec>);
static_assert(std::is_same_v<decltype(Snapshot::data), std::vector<Shape>>);
static_assert(std::is_same_v<decltype(Snapshot::batch_size), Index>);
static_assert(std::is_same_v<decltype(Snapshot::seed), std::uint64_t>);
static_assert(std::is_same_v<decltype(Snapshot::step), Index>);
static_assert(std::is_same_v<decltype(Snapshot::tensors), StateDict>);
static_assert(std::is_same_v<decltype(Snapshot::preprocessing), std::optional<Preprocessing>>);
static_assert(std::is_same_v<decltype(Snapshot::record), RunRecord>);
}

#include <convnet/io/checkpoint.h>
namespace convnet {
void use437(const std::filesystem::path & a0, const Snapshot & a1) { return write_checkpoint(a0, a1); }
Snapshot use438(const std::filesystem::path & a0) { return read_checkpoint(a0); }
Snapshot use439(std::span<const std::byte> a0) { return read_checkpoint(a0); }
std::string use440(const Preprocessing & a0) { return fingerprint(a0); }
}

#include <convnet/data/dataset.h>
namespace convnet {
static_assert(sizeof(DatasetOptions) > 0);
DatasetOptions use441(bool a0, NVMatrix a1, int a2) { return {a0, std::move(a1), a2}; }
DatasetOptions use442(bool a0, NVMatrix a1, int a2) { return {.stays_on_device = a0, .image_sizes = std::move(a1), .views = a2}; }
static_assert(std::is_same_v<decltype(DatasetOptions::stays_on_device), bool>);
static_assert(std::is_same_v<decltype(DatasetOptions::image_sizes), NVMatrix>);
static_assert(std::is_same_v<decltype(DatasetOptions::views), int>);
static_assert(sizeof(Dataset) > 0);
Dataset use443(std::vector<NVMatrix> a0) { return Dataset(std::move(a0)); }
Dataset use444(std::vector<NVMatrix> a0, DatasetOptions a1) { return Dataset(std::move(a0), std::move(a1)); }
int use445(const Dataset &self) { return self.views(); }
Index use446(const Dataset &self) { return self.cases(); }
int use447(const Dataset &self) { return self.input_count(); }
const NVMatrix & use448(const Dataset &self, int a0) { return self.input(a0); }
const NVMatrix & use449(const Dataset &self) { return self.image_sizes(); }
const std::vector<NVMatrix> & use450(const Dataset &self) { return self.matrices(); }
std::shared_ptr<const std::vector<NVMatrix>> use451(const Dataset &self, Context & a0) { return self.resident(a0); }
}

#include <convnet/layers/cost.h>
namespace convnet {
static_assert(sizeof(Cost) > 0);
static_assert(std::is_base_of_v<Layer, Cost>);
struct UsersCost : Cost {
  bool averages_views() const override;
  int numbers_when_joined() const override;
  std::vector<double> summarize(std::vector<double>, Index) const override;
};
double use452(const Cost &self) { return self.coeff(); }
int use453(const Cost &self) { return self.numbers(); }
const std::vector<std::string> & use454(const Cost &self) { return self.children(); }
int use455(const Cost &self) { return self.classes(); }
bool use456(const Cost &self) { return self.averages_views(); }
int use457(const Cost &self) { return self.numbers_when_joined(); }
std::vector<double> use458(const Cost &self, std::vector<double> a0, Index a1) { return self.summarize(a0, a1); }
Keys use459() { return Cost::keys(); }
}

#include <convnet/graph/graph.h>
namespace convnet {
static_assert(sizeof(Node) > 0);
Node use460(std::string a0, std::string a1, std::string a2, std::vector<int> a3, std::vector<int> a4, std::vector<int> a5, std::vector<int> a6, int a7, std::unique_ptr<Layer> a8) { return {a0, a1, a2, a3, a4, a5, a6, a7, std::move(a8)}; }
Node use461(std::string a0, std::string a1, std::string a2, std::vector<int> a3, std::vector<int> a4, std::vector<int> a5, std::vector<int> a6, int a7, std::unique_ptr<Layer> a8) { return {.name = a0, .type = a1, .origin = a2, .inputs = a3, .consumers = a4, .parameters = a5, .gpus = a6, .replicas = a7, .layer = std::move(a8)}; }
static_assert(std::is_same_v<decltype(Node::name), std::string>);
static_assert(std::is_same_v<decltype(Node::type), std::string>);
static_assert(std::is_same_v<decltype(Node::origin), std::string>);
static_assert(std::is_same_v<decltype(Node::inputs), std::vector<int>>);
static_assert(std::is_same_v<decltype(Node::consumers), std::vector<int>>);
static_assert(std::is_same_v<decltype(Node::parameters), std::vector<int>>);
static_assert(std::is_same_v<decltype(Node::gpus), std::vector<int>>);
static_assert(std::is_same_v<decltype(Node::replicas), int>);
static_assert(std::is_same_v<decltype(Node::layer), std::unique_ptr<Layer>>);
const LayerInfo & use462(const Node &self) { return self.info(); }
const Cost * use463(const Node &self) { return self.cost(); }
static_assert(sizeof(Parameter) > 0);
Parameter use464(std::string a0, int a1, const ParameterSpec * a2, int a3) { return {a0, a1, a2, a3}; }
Parameter use465(std::string a0, int a1, const ParameterSpec * a2, int a3) { return {.name = a0, .owner = a1, .spec = a2, .period = a3}; }
static_assert(std::is_same_v<decltype(Parameter::name), std::string>);
static_assert(std::is_same_v<decltype(Parameter::owner), int>);
static_assert(std::is_same_v<decltype(Parameter::spec), const ParameterSpec *>);
static_assert(std::is_same_v<decltype(Parameter::period), int>);
static_assert(sizeof(GraphOptions) > 0);
GraphOptions use466(int a0, std::uint64_t a1, InitFunction a2) { return {a0, a1, a2}; }
GraphOptions use467(int a0, std::uint64_t a1, InitFunction a2) { return {.classes = a0, .seed = a1, .init_function = a2}; }
static_assert(std::is_same_v<decltype(GraphOptions::classes), int>);
static_assert(std::is_same_v<decltype(GraphOptions::seed), std::uint64_t>);
static_assert(std::is_same_v<decltype(GraphOptions::init_function), InitFunction>);
static_assert(sizeof(Graph) > 0);
Graph use468(NetSpec a0, std::vector<Shape> a1) { return Graph(a0, a1); }
Graph use469(NetSpec a0, std::vector<Shape> a1, const GraphOptions & a2) { return Graph(a0, a1, a2); }
const NetSpec & use470(const Graph &self) { return self.spec(); }
const std::vector<Shape> & use471(const Graph &self) { return self.data(); }
const std::vector<Node> & use472(const Graph &self) { return self.nodes(); }
const std::vector<Parameter> & use473(const Graph &self) { return self.parameters(); }
Index use474(const Graph &self) { return self.parameter_count(); }
int use475(const Graph &self, const std::string & a0) { return self.result_of(a0); }
int use476(const Graph &self, const std::string & a0, bool a1) { return self.result_of(a0, a1); }
int use477(const Graph &self) { return self.prediction(); }
std::vector<bool> use478(const Graph &self, int a0) { return self.ancestry(a0); }
int use479(const Graph &self) { return self.passes(); }
int use480(const Graph &self) { return self.pieces(); }
int use481(const Graph &self, const Node & a0) { return self.span(a0); }
}

#include <convnet/plan/op_time.h>
namespace convnet {
static_assert(sizeof(OpTime) > 0);
OpTime use482(std::string a0, double a1) { return {a0, a1}; }
OpTime use483(std::string a0, double a1) { return {.label = a0, .seconds = a1}; }
static_assert(std::is_same_v<decltype(OpTime::label), std::string>);
static_assert(std::is_same_v<decltype(OpTime::seconds), double>);
}

#include <convnet/plan/plan_key.h>
namespace convnet {
const Mode use484[] = {Mode::kTrain, Mode::kTest, Mode::kFeatures, Mode::kObjective, Mode::kGradient};
static_assert(sizeof(PlanKey) > 0);
PlanKey use485(Mode a0, nvmatrix::Index a1, std::vector<cudaconv::View> a2, int a3, std::vector<bool> a4) { return {a0, a1, a2, a3, a4}; }
PlanKey use486(Mode a0, nvmatrix::Index a1, std::vector<cudaconv::View> a2, int a3, std::vector<bool> a4) { return {.mode = a0, .cases = a1, .views = a2, .node = a3, .due = a4}; }
static_assert(std::is_same_v<decltype(PlanKey::mode), Mode>);
static_assert(std::is_same_v<decltype(PlanKey::cases), nvmatrix::Index>);
static_assert(std::is_same_v<decltype(PlanKey::views), std::vector<cudaconv::View>>);
static_assert(std::is_same_v<decltype(PlanKey::node), int>);
static_assert(std::is_same_v<decltype(PlanKey::due), std::vector<bool>>);
bool use487(const PlanKey &self, const PlanKey & a0) { return self.operator==(a0); }
}

#include <convnet/run_options.h>
namespace convnet {
const Fusion use488[] = {Fusion::kNone, Fusion::kExact, Fusion::kAllButUpdates, Fusion::kAll};
static_assert(sizeof(RunOptions) > 0);
RunOptions use489(Device a0, std::string a1, cudaconv::Backend a2, nvmatrix::ReadPath a3, Fusion a4, std::shared_ptr<Team> a5) { return {a0, a1, a2, a3, a4, std::move(a5)}; }
RunOptions use490(Device a0, std::string a1, cudaconv::Backend a2, nvmatrix::ReadPath a3, Fusion a4, std::shared_ptr<Team> a5) { return {.device = a0, .precision = a1, .backend = a2, .read_path = a3, .fusion = a4, .team = std::move(a5)}; }
static_assert(std::is_same_v<decltype(RunOptions::device), Device>);
static_assert(std::is_same_v<decltype(RunOptions::precision), std::string>);
static_assert(std::is_same_v<decltype(RunOptions::backend), cudaconv::Backend>);
static_assert(std::is_same_v<decltype(RunOptions::read_path), nvmatrix::ReadPath>);
static_assert(std::is_same_v<decltype(RunOptions::fusion), Fusion>);
static_assert(std::is_same_v<decltype(RunOptions::team), std::shared_ptr<Team>>);
static_assert(sizeof(Engine) > 0);
Engine use491(DType a0, cudaconv::Backend a1, std::string a2) { return {a0, a1, a2}; }
Engine use492(DType a0, cudaconv::Backend a1, std::string a2) { return {.storage = a0, .backend = a1, .notice = a2}; }
static_assert(std::is_same_v<decltype(Engine::storage), DType>);
static_assert(std::is_same_v<decltype(Engine::backend), cudaconv::Backend>);
static_assert(std::is_same_v<decltype(Engine::notice), std::string>);
Engine use493(const RunOptions & a0) { return choose_engine(a0); }
Engine use494(const RunOptions & a0, const nvmatrix::GpuInfo & a1, const nvmatrix::CudaStatus & a2) { return choose_engine(a0, a1, a2); }
}

#include <convnet/net.h>
namespace convnet {
static_assert(sizeof(NetOptions) > 0);
NetOptions use495(Index a0, GraphOptions a1, RunOptions a2) { return {a0, std::move(a1), std::move(a2)}; }
NetOptions use496(Index a0, GraphOptions a1, RunOptions a2) { return {.batch_size = a0, .graph = std::move(a1), .run = std::move(a2)}; }
static_assert(std::is_same_v<decltype(NetOptions::batch_size), Index>);
static_assert(std::is_same_v<decltype(NetOptions::graph), GraphOptions>);
static_assert(std::is_same_v<decltype(NetOptions::run), RunOptions>);
static_assert(sizeof(TrainOptions) > 0);
TrainOptions use497(double a0, double a1, std::optional<Index> a2, std::vector<std::int32_t> a3, bool a4, Index a5, SweepState * a6) { return {a0, a1, a2, a3, a4, a5, a6}; }
TrainOptions use498(double a0, double a1, std::optional<Index> a2, std::vector<std::int32_t> a3, bool a4, Index a5, SweepState * a6) { return {.progress_begin = a0, .progress_end = a1, .shuffle_round = a2, .cases = a3, .drop_last = a4, .epoch = a5, .state = a6}; }
static_assert(std::is_same_v<decltype(TrainOptions::progress_begin), double>);
static_assert(std::is_same_v<decltype(TrainOptions::progress_end), double>);
static_assert(std::is_same_v<decltype(TrainOptions::shuffle_round), std::optional<Index>>);
static_assert(std::is_same_v<decltype(TrainOptions::cases), std::vector<std::int32_t>>);
static_assert(std::is_same_v<decltype(TrainOptions::drop_last), bool>);
static_assert(std::is_same_v<decltype(TrainOptions::epoch), Index>);
static_assert(std::is_same_v<decltype(TrainOptions::state), SweepState *>);
static_assert(sizeof(Net) > 0);
Net use499(NetSpec a0, std::vector<Shape> a1, const NetOptions & a2) { return Net(a0, a1, a2); }
Net use500(Snapshot a0, const RunOptions & a1) { return Net(std::move(a0), a1); }
Net use501(Net && a0) { return Net(std::move(a0)); }
Net & use502(Net &self, Net && a0) { return self.operator=(std::move(a0)); }
const Graph & use503(const Net &self) { return self.graph(); }
Index use504(const Net &self) { return self.batch_size(); }
Device use505(const Net &self) { return self.device(); }
DType use506(const Net &self) { return self.storage(); }
cudaconv::Backend use507(const Net &self) { return self.backend(); }
const std::string & use508(const Net &self) { return self.notice(); }
Team & use509(const Net &self) { return self.team(); }
std::vector<bool> use510(const Net &self, Index a0, bool a1) { return self.share_of(a0, a1); }
Index use511(const Net &self) { return self.step(); }
Index use512(const Net &self) { return self.arena_bytes(); }
nvmatrix::Counters use513(const Net &self) { return self.counters(); }
RunRecord & use514(Net &self) { return self.record(); }
const RunRecord & use515(const Net &self) { return self.record(); }
const std::optional<Preprocessing> & use516(const Net &self) { return self.preprocessing(); }
void use517(Net &self, std::optional<Preprocessing> a0) { return self.set_preprocessing(a0); }
void use518(const Net &self, const Dataset & a0) { return self.check(a0); }
void use519(Net &self, Index a0, Index a1) { return self.reserve(a0, a1); }
void use520(Net &self, Index a0, Index a1, bool a2) { return self.reserve(a0, a1, a2); }
void use521(Net &self, std::uint64_t a0) { return self.reset(a0); }
void use522(Net &self, std::uint64_t a0, const InitFunction & a1) { return self.reset(a0, a1); }
CostReport use523(Net &self, const Dataset & a0) { return self.train(a0); }
CostReport use524(Net &self, const Dataset & a0, const TrainOptions & a1, const Poll & a2) { return self.train(a0, a1, a2); }
CostReport use525(Net &self, const Dataset & a0) { return self.evaluate(a0); }
CostReport use526(Net &self, const Dataset & a0, bool a1, const Poll & a2) { return self.evaluate(a0, a1, a2); }
NVMatrix use527(Net &self, const Dataset & a0, int a1) { return self.features(a0, a1); }
NVMatrix use528(Net &self, const Dataset & a0, int a1, bool a2, const Poll & a3) { return self.features(a0, a1, a2, a3); }
NVMatrix use529(Net &self, const Dataset & a0) { return self.predict(a0); }
NVMatrix use530(Net &self, const Dataset & a0, bool a1) { return self.predict(a0, a1); }
double use531(Net &self, const Dataset & a0) { return self.objective(a0); }
StateDict use532(Net &self, const Dataset & a0) { return self.gradients(a0); }
StateDict use533(const Net &self) { return self.state_dict(); }
void use534(Net &self, const StateDict & a0) { return self.load_state_dict(a0); }
void use535(Net &self, const StateDict & a0, bool a1) { return self.load_state_dict(a0, a1); }
Snapshot use536(const Net &self) { return self.snapshot(); }
void use537(const Net &self) { return self.require_finite(); }
void use538(const Net &self, const std::filesystem::path & a0) { return self.save(a0); }
std::vector<OpTime> use539(const Net &self, const Dataset & a0) { return self.profile(a0); }
std::pair<double, double> use540(const Net &self, int a0) { return self.magnitudes(a0); }
void use541(Net &self) { return self.share_magnitudes(); }
}

#include <convnet/train/checkpoint_folder.h>
namespace convnet {
std::vector<std::filesystem::path> use542(const std::filesystem::path & a0) { return checkpoints_in(a0); }
static_assert(sizeof(CheckpointFolder) > 0);
CheckpointFolder use543(std::filesystem::path a0) { return CheckpointFolder(a0); }
CheckpointFolder use544(std::filesystem::path a0, Index a1, Team * a2) { return CheckpointFolder(a0, a1, a2); }
void use545(CheckpointFolder &self, const std::filesystem::path & a0) { return self.adopt(a0); }
void use546(const CheckpointFolder &self, const Net & a0) { return self.require_room_for(a0); }
std::filesystem::path use547(CheckpointFolder &self, const Net & a0) { return self.save(a0); }
void use548(CheckpointFolder &self) { return self.unlock(); }
const std::filesystem::path & use549(const CheckpointFolder &self) { return self.last_saved(); }
}

#include <convnet/train/loops.h>
namespace convnet {
static_assert(sizeof(TrainObserver) > 0);
struct UsersTrainObserver : TrainObserver {
  void on_start(Position, double, Index) override;
  void on_poll(Index, bool) override;
  void on_trained(const CostReport &) override;
  void on_tested(const CostReport &) override;
  void on_saved(const std::filesystem::path &) override;
  void on_end() override;
};
static_assert(!std::is_abstract_v<UsersTrainObserver>);
void use550(TrainObserver &self, Position a0, double a1, Index a2) { return self.on_start(a0, a1, a2); }
void use551(TrainObserver &self, Index a0, bool a1) { return self.on_poll(a0, a1); }
void use552(TrainObserver &self, const CostReport & a0) { return self.on_trained(a0); }
void use553(TrainObserver &self, const CostReport & a0) { return self.on_tested(a0); }
void use554(TrainObserver &self, const std::filesystem::path & a0) { return self.on_saved(a0); }
void use555(TrainObserver &self) { return self.on_end(); }
static_assert(sizeof(FitOptions) > 0);
FitOptions use556(int a0, bool a1, double a2, double a3, bool a4, std::vector<std::int32_t> a5) { return {a0, a1, a2, a3, a4, a5}; }
FitOptions use557(int a0, bool a1, double a2, double a3, bool a4, std::vector<std::int32_t> a5) { return {.epochs = a0, .shuffle = a1, .progress_begin = a2, .progress_end = a3, .drop_last = a4, .cases = a5}; }
static_assert(std::is_same_v<decltype(FitOptions::epochs), int>);
static_assert(std::is_same_v<decltype(FitOptions::shuffle), bool>);
static_assert(std::is_same_v<decltype(FitOptions::progress_begin), double>);
static_assert(std::is_same_v<decltype(FitOptions::progress_end), double>);
static_assert(std::is_same_v<decltype(FitOptions::drop_last), bool>);
static_assert(std::is_same_v<decltype(FitOptions::cases), std::vector<std::int32_t>>);
void use558(Net & a0, const Dataset & a1, const Dataset * a2, const FitOptions & a3, TrainObserver & a4) { return fit(a0, a1, a2, a3, a4); }
static_assert(sizeof(BatchProvider) > 0);
struct UsersBatchProvider : BatchProvider {
  std::shared_ptr<const Dataset> load(Position, bool) override;
};
static_assert(!std::is_abstract_v<UsersBatchProvider>);
std::shared_ptr<const Dataset> use559(BatchProvider &self, Position a0, bool a1) { return self.load(a0, a1); }
static_assert(sizeof(BatchRun) > 0);
BatchRun use560(std::vector<int> a0, std::vector<int> a1, int a2, int a3, bool a4, bool a5, bool a6, bool a7) { return {a0, a1, a2, a3, a4, a5, a6, a7}; }
BatchRun use561(std::vector<int> a0, std::vector<int> a1, int a2, int a3, bool a4, bool a5, bool a6, bool a7) { return {.train_batches = a0, .test_batches = a1, .epochs = a2, .test_freq = a3, .test_one = a4, .multiview = a5, .shuffle = a6, .drop_last = a7}; }
static_assert(std::is_same_v<decltype(BatchRun::train_batches), std::vector<int>>);
static_assert(std::is_same_v<decltype(BatchRun::test_batches), std::vector<int>>);
static_assert(std::is_same_v<decltype(BatchRun::epochs), int>);
static_assert(std::is_same_v<decltype(BatchRun::test_freq), int>);
static_assert(std::is_same_v<decltype(BatchRun::test_one), bool>);
static_assert(std::is_same_v<decltype(BatchRun::multiview), bool>);
static_assert(std::is_same_v<decltype(BatchRun::shuffle), bool>);
static_assert(std::is_same_v<decltype(BatchRun::drop_last), bool>);
void use562(Net & a0, BatchProvider & a1, const BatchRun & a2, CheckpointFolder & a3, TrainObserver & a4) { return train_batches(a0, a1, a2, a3, a4); }
Index use563(const BatchRun & a0, Position a1) { return batches_done(a0, a1); }
}

#include <convnet/convnet.h>
