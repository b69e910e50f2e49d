// Has its closure square a tensor, and gives the scaled sum.
#include <flow_func/meta_flow_func.h>

#include <numeric>

using namespace FlowFunc;

class Energy : public MetaFlowFunc {
 public:
  int32_t Init() override { return context_->GetAttr("scale", scale_); }

  int32_t Proc(const std::vector<std::shared_ptr<FlowMsg>>& inputs) override {
    if (inputs[0]->GetTensor() == nullptr) return context_->SetOutput(0, inputs[0]);
    std::vector<std::shared_ptr<FlowMsg>> squares;
    if (const int32_t code = context_->RunFlowModel("square", inputs, squares, 10000)) return code;

    const Tensor* tensor = squares[0]->GetTensor();
    const float* values = static_cast<const float*>(tensor->GetData());
    const std::shared_ptr<FlowMsg> output = context_->AllocTensorMsg({1}, TensorDataType::DT_FLOAT);
    *static_cast<float*>(output->GetTensor()->GetData()) =
        scale_ * std::accumulate(values, values + tensor->GetElementCnt(), 0.0f);
    return context_->SetOutput(0, output);
  }

 private:
  float scale_ = 1;
};

REGISTER_FLOW_FUNC("energy", Energy);
