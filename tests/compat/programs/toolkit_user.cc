// C++11, and written as programs for Ascend's toolkit are. It adds two lists with a frozen graph.
#include <acl/acl.h>
#include <all_ops.h>
#include <ge/ge_api_v2.h>
#include <parser/tensorflow_parser.h>

namespace {

void check(uint32_t status) {
  if (status != ge::SUCCESS) throw std::runtime_error(ge::GEGetErrorMsg());
}

class Adder {
 public:
  // The session is made before the engine is initialised.
  Adder() : session_({}) {
    check(ge::GEInitializeV2({{"ge.aicoreNum", "2|2"}}));
    ge::Graph graph;
    check(ge::aclgrphParseTensorFlow("add.pb", {{"input_shape", "a:2;b:2"}, {"out_nodes", "sum:0"}}, graph));
    check(session_.AddGraph(0, graph));
  }

  // Its tensors are nothing but memory.
  void add(void* a, void* b, void* sum) {
    std::vector<gert::Tensor> inputs(2), outputs(1);
    inputs[0].SetData(gert::TensorData(a, nullptr, 8));
    inputs[1].SetData(gert::TensorData(b, nullptr, 8));
    outputs[0].SetData(gert::TensorData(sum, nullptr, 8));
    check(session_.ExecuteGraphWithStreamAsync(0, nullptr, inputs, outputs));
    check(aclrtSynchronizeStream(nullptr));
  }

 private:
  ge::GeSession session_;
};

}  // namespace

int main() {
  int32_t given[2][2] = {{1, 2}, {30, 40}};
  void* from[] = {given[0], given[1]};
  void* to[2] = {};
  size_t sizes[] = {8, 8};
  size_t failed = 0;
  for (void*& block : to) check(aclrtMalloc(&block, 8, ACL_MEM_MALLOC_NORMAL_ONLY));
  check(aclrtMemcpyBatch(to, sizes, from, sizes, 2, nullptr, nullptr, 0, &failed));
  int32_t sum[2] = {};
  Adder().add(to[0], to[1], sum);

  ge::op::Data data("data");
  std::vector<std::string> names;
  check(data.SetAttr("names", std::vector<const char*>{"a", "bc"}).GetAttr("names", names));
  std::printf("%d %d %s\n", sum[0], sum[1], names[1].c_str());
  check(ge::GEFinalizeV2());
}
