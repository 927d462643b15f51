// Takes TensorRT's part in a plugin's life, so that the tests can run one on the emulator.
#include <memory>
#include <vector>

#include "tensorrt/operations.h"

using namespace gis::tensorrt;

extern "C" cudaError_t cudaGetDevice(int* device) { return *device = 0, cudaSuccess; }
extern "C" cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return *value = 132, cudaSuccess; }

struct HostTensor {
  void* data;
  int64_t type, rank, shape[4];
};

struct HostField {
  const char* name;
  const void* data;
  int64_t is_float;
};

template <typename Capability>
Capability* as(const std::unique_ptr<IPluginV3>& plugin, PluginCapabilityType type) {
  return static_cast<Capability*>(plugin->getCapabilityInterface(type));
}

// The last tensor is the result. Gives null, or the step that failed.
extern "C" const char* run_plugin(const char* name, const HostField* given, int field_count, const HostTensor* tensors,
                                  int inputs) {
  static Creator<NeighborhoodAttention> attention;
  static Creator<LocalDistance> distance;
  IPluginCreatorV3One* creator = &attention;
  if (std::strcmp(name, creator->getPluginName())) creator = &distance;
  std::vector<PluginField> fields;
  for (const HostField* each = given; each < given + field_count; ++each) {
    fields.emplace_back(each->name, each->data, each->is_float ? PluginFieldType::kFLOAT32 : PluginFieldType::kINT32, 1);
  }
  const PluginFieldCollection attributes{field_count, fields.data()};
  std::unique_ptr<IPluginV3> built(creator->createPlugin(name, &attributes, TensorRTPhase::kBUILD));
  if (!built) return "fields";

  std::vector<PluginTensorDesc> descs(inputs + 1);
  std::vector<DynamicPluginTensorDesc> ranges;
  std::vector<const void*> data;
  for (int index = 0; index <= inputs; ++index) {
    PluginTensorDesc& desc = descs[index];
    desc.type = DataType(tensors[index].type);
    desc.format = TensorFormat::kLINEAR;
    desc.dims.nbDims = int(tensors[index].rank);
    std::copy_n(tensors[index].shape, desc.dims.nbDims, desc.dims.d);
    ranges.push_back({desc, desc.dims, desc.dims, desc.dims});
    data.push_back(tensors[index].data);
  }
  auto* build = as<IPluginV3OneBuild>(built, PluginCapabilityType::kBUILD);
  for (int index = 0; index <= inputs; ++index) {
    if (!build->supportsFormatCombination(index, ranges.data(), inputs, 1)) return "types";
  }
  const size_t bytes = build->getWorkspaceSize(ranges.data(), inputs, &ranges[inputs], 1), guard = 1 << 20;
  std::vector<char> workspace(bytes + guard, '\xff');

  const auto* saved = as<IPluginV3OneRuntime>(built, PluginCapabilityType::kRUNTIME)->getFieldsToSerialize();
  std::unique_ptr<IPluginV3> loaded(creator->createPlugin(name, saved, TensorRTPhase::kRUNTIME));
  if (!loaded) return "serialisation";
  loaded.reset(as<IPluginV3OneRuntime>(loaded, PluginCapabilityType::kRUNTIME)->attachToContext(nullptr));
  auto* runtime = as<IPluginV3OneRuntime>(loaded, PluginCapabilityType::kRUNTIME);
  if (runtime->onShapeChange(descs.data(), inputs, &descs[inputs], 1)) return "shapes";
  // TensorRT may run a clone with no further word of the shapes.
  loaded.reset(loaded->clone());
  runtime = as<IPluginV3OneRuntime>(loaded, PluginCapabilityType::kRUNTIME);
  if (runtime->enqueue(descs.data(), &descs[inputs], data.data(), &tensors[inputs].data, workspace.data(), nullptr)) {
    return "enqueue";
  }
  return std::count(workspace.begin() + bytes, workspace.end(), '\xff') == guard ? nullptr : "workspace";
}
