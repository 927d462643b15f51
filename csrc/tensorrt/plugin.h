// What the TensorRT plugins share: IPluginV3 and its creator around an operation, for TensorRT 10.3 and later.
//
// An operation is a struct of its fields, each an int32 or a float, with:
//   kName                             the ONNX node's type
//   fields()                          the node's attributes, pointing at the members
//   valid()                           whether the fields can be run
//   input_type(index, count, type)    an input's type, where `type` is the features'
//   accepts(inputs, count)            whether the inputs' shapes belong together
//   kResultLike                       the input whose shape the result has
//   workspace(inputs, count)          scratch bytes that serve every shape up to these
//   launch(inputs, count, data, result, workspace, stream)
#pragma once

#include <NvInferRuntime.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <initializer_list>
#include <new>

#include "../launchers.h"

namespace gis::tensorrt {

using namespace nvinfer1;

constexpr const char* kVersion = "1";
constexpr const char* kNamespace = "";

inline PluginField field(const char* name, int32_t& value) { return {name, &value, PluginFieldType::kINT32, 1}; }
inline PluginField field(const char* name, float& value) { return {name, &value, PluginFieldType::kFLOAT32, 1}; }

inline bool has_shape(const Dims& dims, std::initializer_list<int64_t> lengths) {
  return dims.nbDims == int(lengths.size()) && std::equal(lengths.begin(), lengths.end(), dims.d) &&
         std::min(lengths) > 0;
}

// features: [B, H, W, C]
inline Grid grid_of(const PluginTensorDesc& features, int window) {
  const auto& d = features.dims.d;
  const Dtype dtype = features.type == DataType::kHALF   ? Dtype::float16
                      : features.type == DataType::kBF16 ? Dtype::bfloat16
                                                         : Dtype::float32;
  const int radius = int(std::min<int64_t>(window / 2, std::max(d[1], d[2])));
  return {dtype, int(d[0]), int(d[1]), int(d[2]), int(d[3]), radius};
}

// A dense [B, ..., C].
inline Rows rows_of(const PluginTensorDesc& tensor, const void* data) {
  int64_t image = 1;
  for (int axis = 1; axis < tensor.dims.nbDims; ++axis) image *= tensor.dims.d[axis];
  return {data, image, tensor.dims.d[tensor.dims.nbDims - 1]};
}

// An operation with its fields as TensorRT lists them. The list points into the operation, so neither may move.
template <typename Operation>
struct Described {
  Operation operation;
  decltype(Operation().fields()) fields = operation.fields();
  PluginFieldCollection collection{int32_t(fields.size()), fields.data()};

  explicit Described(const Operation& operation = {}) : operation(operation) {}
  Described(const Described&) = delete;
};

template <typename Operation>
class Plugin final : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuild, public IPluginV3OneRuntime {
 public:
  explicit Plugin(const Operation& operation, int32_t count = 0) : described_(operation), count_(count) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }

  IPluginV3* clone() noexcept override { return new (std::nothrow) Plugin(described_.operation, count_); }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const char* getPluginName() const noexcept override { return Operation::kName; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &described_.collection; }
  int32_t getNbOutputs() const noexcept override { return 1; }

  int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t count, const DynamicPluginTensorDesc*,
                          int32_t) noexcept override {
    count_ = count;
    return 0;
  }

  int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType* inputs, int32_t) const noexcept override {
    outputs[0] = inputs[0];
    return 0;
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t count, const DimsExprs*, int32_t, DimsExprs* outputs,
                          int32_t, IExprBuilder&) noexcept override {
    if (count <= Operation::kResultLike) return fail("too few inputs");
    outputs[0] = inputs[Operation::kResultLike];
    return 0;
  }

  bool supportsFormatCombination(int32_t index, const DynamicPluginTensorDesc* tensors, int32_t count,
                                 int32_t) noexcept override {
    const DataType features = tensors[0].desc.type;
    const DataType wanted = index < count ? Operation::input_type(index, count, features) : features;
    const bool known = features == DataType::kFLOAT || features == DataType::kHALF || features == DataType::kBF16;
    return known && tensors[index].desc.type == wanted && tensors[index].desc.format == TensorFormat::kLINEAR;
  }

  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t count, const DynamicPluginTensorDesc*,
                          int32_t) const noexcept override {
    return described_.operation.workspace(inputs, count);
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t count, const PluginTensorDesc*,
                        int32_t) noexcept override {
    count_ = count;
    return described_.operation.accepts(inputs, count) ? 0 : fail("the inputs' shapes do not belong together");
  }

  int32_t enqueue(const PluginTensorDesc* inputs, const PluginTensorDesc*, const void* const* data,
                  void* const* outputs, void* workspace, cudaStream_t stream) noexcept override {
    if (count_ == 0) return fail("it was run before it was given its inputs' shapes");
    const char* problem = described_.operation.launch(inputs, count_, data, outputs[0], workspace, stream);
    return problem ? fail(problem) : 0;
  }

 private:
  static int32_t fail(const char* problem) {
    std::fprintf(stderr, "%s: %s\n", Operation::kName, problem);
    return 1;
  }

  Described<Operation> described_;
  int32_t count_ = 0;  // of the inputs, which enqueue is not told
};

template <typename Operation>
class Creator final : public IPluginCreatorV3One {
 public:
  const char* getPluginName() const noexcept override { return Operation::kName; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
  const PluginFieldCollection* getFieldNames() noexcept override { return &names_.collection; }

  // The fields are a node's attributes when an engine is built, and the serialised ones when it is loaded.
  IPluginV3* createPlugin(const char*, const PluginFieldCollection* given, TensorRTPhase) noexcept override {
    if (!given) return nullptr;
    Operation operation;
    const PluginField* end = given->fields + given->nbFields;
    for (const PluginField& own : operation.fields()) {
      const PluginField* found =
          std::find_if(given->fields, end, [&](const PluginField& each) { return !std::strcmp(each.name, own.name); });
      if (found == end || !found->data || found->type != own.type || found->length != 1) return nullptr;
      std::memcpy(const_cast<void*>(own.data), found->data, sizeof(int32_t));
    }
    return operation.valid() ? new (std::nothrow) Plugin<Operation>(operation) : nullptr;
  }

 private:
  Described<Operation> names_;
};

}  // namespace gis::tensorrt
