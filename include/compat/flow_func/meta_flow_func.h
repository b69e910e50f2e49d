// A class that is one function.
#pragma once

#include "meta_multi_func.h"

namespace FlowFunc {

class MetaFlowFunc {
 public:
  virtual ~MetaFlowFunc() = default;
  void SetContext(MetaContext* context) { context_ = context; }

  virtual int32_t Init() = 0;
  /// If it returns a code other than 0, or throws, it fails its own message.
  virtual int32_t Proc(const std::vector<std::shared_ptr<FlowMsg>>& inputs) = 0;
  /// Never called, since nothing is redeployed.
  virtual int32_t ResetFlowFuncState() { return FLOW_FUNC_ERR_NOT_SUPPORT; }

 protected:
  MetaContext* context_ = nullptr;
};

template <class Class>
class SingleFunc : public MetaMultiFunc {
 public:
  int32_t Init(const std::shared_ptr<MetaParams>& context) override {
    function_->SetContext(static_cast<MetaContext*>(context.get()));
    return function_->Init();
  }
  int32_t Proc(const std::shared_ptr<MetaRunContext>&, const std::vector<std::shared_ptr<FlowMsg>>& inputs) {
    return function_->Proc(inputs);
  }

 private:
  std::unique_ptr<MetaFlowFunc> function_{new Class()};
};

}  // namespace FlowFunc

#define REGISTER_FLOW_FUNC(name, ...)                      \
  FLOW_FUNC_REGISTRAR(::FlowFunc::SingleFunc<__VA_ARGS__>) \
      .RegProcFunc(name, &::FlowFunc::SingleFunc<__VA_ARGS__>::Proc);
