// The operators with their ports and attributes. It makes both the classes of ge::op and the library's schemas.

#define HR_UNARY(Type, ...) HR_OP(Type, HR_INPUT(x) HR_OUTPUT(y) __VA_ARGS__)
#define HR_BINARY(Type, ...) HR_OP(Type, HR_INPUT(x1) HR_INPUT(x2) HR_OUTPUT(y) __VA_ARGS__)
#define HR_REDUCTION(Type) \
  HR_UNARY(Type, HR_INPUT(axes) HR_ATTR(keep_dims, bool, false) HR_ATTR(noop_with_empty_axes, bool, true)) \
  HR_UNARY(Type##D, HR_REQUIRED(axes, Ints) HR_ATTR(keep_dims, bool, false))
#define HR_POOL(Type) \
  HR_UNARY(Type, HR_REQUIRED(ksize, Ints) HR_REQUIRED(strides, Ints) HR_REQUIRED(padding, std::string) \
           HR_ATTR(data_format, std::string, "NHWC"))
#define HR_PADDED_POOL(Type, ...) \
  HR_UNARY(Type, HR_REQUIRED(ksize, Ints) HR_REQUIRED(strides, Ints) HR_ATTR(padding_mode, std::string, "CALCULATED") \
           HR_ATTR(pads, Ints, 0, 0, 0, 0) HR_ATTR(data_format, std::string, "NCHW") \
           HR_ATTR(global_pooling, bool, false) HR_ATTR(ceil_mode, bool, false) __VA_ARGS__)
#define HR_ASSIGNMENT(Type, ...) \
  HR_OP(Type, HR_INPUT(ref) HR_INPUT(value) HR_OUTPUT(ref) HR_ATTR(use_locking, bool, false) __VA_ARGS__)

HR_OP(Data, HR_OPTIONAL(x) HR_OUTPUT(y) HR_ATTR(index, int64_t, 0))
HR_OP(Const, HR_OUTPUT(y) HR_REQUIRED(value, ge::Tensor))
HR_OP(Constant, HR_OUTPUT(y) HR_REQUIRED(value, ge::Tensor))
HR_OP(Variable, HR_OPTIONAL(x) HR_OUTPUT(y) HR_ATTR(index, int64_t, 0) HR_ATTR(value, ge::Tensor, ge::Tensor()))
HR_ASSIGNMENT(Assign, HR_ATTR(validate_shape, bool, true))
HR_ASSIGNMENT(AssignAdd, )
HR_ASSIGNMENT(AssignSub, )

HR_BINARY(Add, )
HR_BINARY(AddV2, )
HR_BINARY(Sub, )
HR_BINARY(Mul, )
HR_BINARY(Div, )
HR_BINARY(RealDiv, )
HR_BINARY(Pow, )
HR_BINARY(Maximum, )
HR_BINARY(Minimum, )
HR_BINARY(SquaredDifference, )
HR_BINARY(Equal, )
HR_BINARY(Greater, )
HR_BINARY(GreaterEqual, )
HR_BINARY(Less, )
HR_BINARY(LessEqual, )
HR_OP(SelectV2, HR_INPUT(condition) HR_INPUT(then) HR_INPUT(else) HR_OUTPUT(result))
HR_OP(AddN, HR_DYNAMIC(x) HR_OUTPUT(y) HR_REQUIRED(N, int64_t))
HR_UNARY(Adds, HR_REQUIRED(value, float))
HR_UNARY(Muls, HR_REQUIRED(value, float))
HR_UNARY(Abs, )
HR_UNARY(Neg, )
HR_UNARY(Square, )
HR_UNARY(Sqrt, )
HR_UNARY(Rsqrt, )
HR_UNARY(Reciprocal, )
HR_UNARY(Exp, HR_ATTR(base, float, -1) HR_ATTR(scale, float, 1) HR_ATTR(shift, float, 0))
HR_UNARY(Log, HR_ATTR(base, float, -1) HR_ATTR(scale, float, 1) HR_ATTR(shift, float, 0))
HR_UNARY(Sin, )
HR_UNARY(Cos, )
HR_UNARY(Erf, )
HR_UNARY(Floor, )
HR_UNARY(Ceil, )
HR_UNARY(Sign, )
HR_UNARY(ClipByValue, HR_INPUT(clip_value_min) HR_INPUT(clip_value_max))
HR_UNARY(Cast, HR_REQUIRED(dst_type, int64_t))

HR_UNARY(Relu, )
HR_UNARY(Relu6, )
HR_UNARY(LeakyRelu, HR_ATTR(negative_slope, float, 0))
HR_UNARY(Elu, HR_ATTR(alpha, float, 1) HR_ATTR(scale, float, 1) HR_ATTR(input_scale, float, 1))
HR_UNARY(Selu, )
HR_UNARY(Gelu, )
HR_UNARY(Sigmoid, )
HR_OP(HardSigmoid, HR_INPUT(input_x) HR_OUTPUT(output_y) HR_ATTR(alpha, float, 1.0f / 6) HR_ATTR(beta, float, 0.5f))
HR_UNARY(Swish, HR_ATTR(scale, float, 1))
HR_UNARY(HardSwish, )
HR_UNARY(Mish, )
HR_UNARY(Tanh, )
HR_UNARY(Softplus, )
HR_UNARY(Softsign, )
HR_UNARY(SoftmaxV2, HR_ATTR(axes, Ints, -1))
HR_OP(LogSoftmaxV2, HR_INPUT(logits) HR_OUTPUT(logsoftmax) HR_ATTR(axes, Ints, -1))

HR_BINARY(MatMul, HR_OPTIONAL(bias) HR_ATTR(transpose_x1, bool, false) HR_ATTR(transpose_x2, bool, false))
HR_BINARY(MatMulV2, HR_OPTIONAL(bias) HR_ATTR(transpose_x1, bool, false) HR_ATTR(transpose_x2, bool, false))
HR_BINARY(BatchMatMul, HR_ATTR(adj_x1, bool, false) HR_ATTR(adj_x2, bool, false))
HR_BINARY(BatchMatMulV2, HR_OPTIONAL(bias) HR_ATTR(adj_x1, bool, false) HR_ATTR(adj_x2, bool, false))
HR_UNARY(Conv2D, HR_INPUT(filter) HR_OPTIONAL(bias) HR_OPTIONAL(offset_w) HR_REQUIRED(strides, Ints)
         HR_REQUIRED(pads, Ints) HR_ATTR(dilations, Ints, 1, 1, 1, 1) HR_ATTR(groups, int64_t, 1)
         HR_ATTR(data_format, std::string, "NHWC") HR_ATTR(offset_x, int64_t, 0))
HR_UNARY(BiasAdd, HR_INPUT(bias) HR_ATTR(data_format, std::string, "NHWC"))
HR_POOL(MaxPool)
HR_POOL(AvgPool)
HR_PADDED_POOL(MaxPoolV3, )
HR_PADDED_POOL(AvgPoolV2, HR_ATTR(exclusive, bool, true))
HR_REDUCTION(ReduceSum)
HR_REDUCTION(ReduceMean)
HR_REDUCTION(ReduceMax)
HR_REDUCTION(ReduceMin)

HR_UNARY(Identity, )
HR_UNARY(Reshape, HR_INPUT(shape) HR_ATTR(axis, int64_t, 0) HR_ATTR(num_axes, int64_t, -1))
HR_UNARY(Flatten, HR_ATTR(axis, int64_t, 1))
HR_UNARY(Transpose, HR_INPUT(perm))
HR_UNARY(TransposeD, HR_REQUIRED(perm, Ints))
HR_OP(ConcatD, HR_DYNAMIC(x) HR_OUTPUT(y) HR_REQUIRED(concat_dim, int64_t) HR_ATTR(N, int64_t, 1))
HR_OP(ConcatV2, HR_DYNAMIC(x) HR_INPUT(concat_dim) HR_OUTPUT(y) HR_ATTR(N, int64_t, 1))

#undef HR_UNARY
#undef HR_BINARY
#undef HR_REDUCTION
#undef HR_POOL
#undef HR_PADDED_POOL
#undef HR_ASSIGNMENT
#undef HR_OP
#undef HR_INPUT
#undef HR_OPTIONAL
#undef HR_DYNAMIC
#undef HR_OUTPUT
#undef HR_ATTR
#undef HR_REQUIRED
