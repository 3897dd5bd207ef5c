// A user's program in C++: moves a tensor between two nodes over shared memory.
#include <dtf/dtf.h>
#include <dtf/plugin.h>

#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

namespace
{

using Node = std::unique_ptr<dtf_node, decltype(&dtf_node_destroy)>;

dtf_error error;

void Check(dtf_code code)
{
    if (code != DTF_OK) {
        std::fprintf(stderr, "%s\n", error.message);
        std::_Exit(1);
    }
}

Node Start(bool listening)
{
    const std::string json = R"({"cluster": {"ps": ["127.0.0.1:0"]}, "task": {"type": "ps", "index": 0},
                                 "rpc_layer": "grpc+shm", "fallback": false})";
    dtf_config *config = nullptr;
    dtf_node *node = nullptr;
    Check(dtf_config_parse(json.data(), json.size(), &config, &error));
    dtf_config_set_listening(config, listening);
    Check(dtf_node_create(config, &node, &error));
    dtf_config_free(config);
    Check(dtf_node_start(node, &error));
    return Node(node, dtf_node_destroy);
}

} // namespace

int main()
{
    const int64_t length = 100000;
    std::vector<int32_t> values(length), got(length);
    std::iota(values.begin(), values.end(), 0);
    const Node sender = Start(true), receiver = Start(false);

    dtf_tensor tensor{};
    tensor.struct_size = sizeof tensor;
    tensor.dtype = DTF_INT32;
    tensor.rank = 1;
    tensor.shape = &length;
    tensor.data = values.data();
    tensor.size = values.size() * sizeof values[0];
    Check(dtf_publish(sender.get(), "x", &tensor, &error));

    dtf_recv_args args{};
    args.struct_size = sizeof args;
    args.from = dtf_node_address(sender.get());
    args.name = "x";
    args.timeout_ms = 120000;
    Check(dtf_recv_buf(receiver.get(), &args, got.data(), tensor.size, &error));
    std::puts(got == values ? "moved a tensor" : "the tensor that arrived differs");
    return got != values;
}
