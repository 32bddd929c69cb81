/* selfgate: fast, accurate activation functions. This is the C interface; docs/api.md explains it.
 *
 * Every function is thread-safe. One that fails returns a status other than SELFGATE_OK, leaves
 * its outputs untouched, and leaves the cause in selfgate_last_error(). */
#ifndef SELFGATE_SELFGATE_H_
#define SELFGATE_SELFGATE_H_

#include <stdint.h>

#define SELFGATE_VERSION "0.1.0"
#define SELFGATE_MAX_RANK 64

#ifndef SELFGATE_API
#define SELFGATE_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum selfgate_status {
  SELFGATE_OK,
  SELFGATE_BAD_DTYPE,
  SELFGATE_BAD_SHAPE,
  SELFGATE_BAD_DEVICE,
  SELFGATE_BAD_OUTPUT, /* Read-only, or partly overlapping another array or itself. */
  SELFGATE_BAD_ARGUMENT,
  SELFGATE_OUT_OF_MEMORY,
  SELFGATE_SYSTEM_ERROR /* The operating system or CUDA reported a failure. */
} selfgate_status;

typedef enum selfgate_kind {
  SELFGATE_SILU,
  SELFGATE_SWISH, /* beta */
  SELFGATE_HARDSWISH,
  SELFGATE_HARDSIGMOID, /* slope, offset */
  SELFGATE_SIGMOID,
  SELFGATE_TANH,
  SELFGATE_GELU,
  SELFGATE_GELU_TANH,
  SELFGATE_MISH,
  SELFGATE_SOFTPLUS,
  SELFGATE_RELU,
  SELFGATE_RELU6,
  SELFGATE_LEAKY_RELU /* slope */
} selfgate_kind;

typedef struct selfgate_activation {
  int32_t kind; /* A selfgate_kind. */
  double parameters[2];
} selfgate_activation;

typedef enum selfgate_dtype {
  SELFGATE_F32,
  SELFGATE_F64,
  SELFGATE_F16,
  SELFGATE_BF16,
  SELFGATE_I8,
  SELFGATE_U8
} selfgate_dtype;

typedef enum selfgate_device { SELFGATE_CPU, SELFGATE_CUDA } selfgate_device;

/* An array that the caller owns. Fields left at zero mean contiguous, writable and on the CPU. */
typedef struct selfgate_view {
  void* data;
  int32_t dtype; /* A selfgate_dtype. */
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements, of any sign. Null means row-major. */
  int32_t device;         /* A selfgate_device. */
  int32_t device_index;
  int32_t read_only;
} selfgate_view;

typedef void (*selfgate_task)(int64_t begin, int64_t end, void* task_data);

/* Where a call runs. A null context means selfgate's own threads and CUDA's default stream. */
typedef struct selfgate_context {
  /* Must call `task` on ranges that cover [0, count) once, on any threads, before it returns. */
  void (*parallel_for)(int64_t count, selfgate_task task, void* task_data, void* user);
  void* user;
  void* stream; /* A cudaStream_t. */
} selfgate_context;

/* real = (stored - zero) * scale. Both arrays are in host memory, and hold one value or one per
 * channel. */
typedef struct selfgate_quantization {
  const double* scale;
  int64_t scale_count;
  const int32_t* zero;
  int64_t zero_count;
} selfgate_quantization;

/* Every view has one float per channel. */
typedef struct selfgate_batch_norm {
  int32_t axis;
  int32_t training; /* If set, the forward pass writes `mean` and `variance` from the batch. */
  double epsilon;
  const selfgate_view* mean;
  const selfgate_view* variance; /* Biased. */
  const selfgate_view* weight;   /* Null means 1. */
  const selfgate_view* bias;     /* Null means 0. */
  /* In training, the forward pass moves these toward the batch's mean and unbiased variance by
   * `momentum`. They may be null. */
  const selfgate_view* running_mean;
  const selfgate_view* running_variance;
  double momentum;
} selfgate_batch_norm;

/* The cause of this thread's latest failure. It lasts until the thread's next one. */
SELFGATE_API const char* selfgate_last_error(void);

/* Finds an activation by name or alias, with its default parameters. */
SELFGATE_API selfgate_status selfgate_parse(const char* name, selfgate_activation* activation);

/* Null for an unknown kind. */
SELFGATE_API const char* selfgate_name(int32_t kind);

/* y = f(x). In every form, an output may be the very same array as an input. */
SELFGATE_API selfgate_status selfgate_forward(const selfgate_activation* f, const selfgate_view* x,
                                              const selfgate_view* y,
                                              const selfgate_context* context);

/* dx = f'(x) dy */
SELFGATE_API selfgate_status selfgate_backward(const selfgate_activation* f, const selfgate_view* x,
                                               const selfgate_view* dy, const selfgate_view* dx,
                                               const selfgate_context* context);

/* y = f(gate) up */
SELFGATE_API selfgate_status selfgate_gated(const selfgate_activation* f, const selfgate_view* gate,
                                            const selfgate_view* up, const selfgate_view* y,
                                            const selfgate_context* context);

/* dgate = f'(gate) up dy, dup = f(gate) dy */
SELFGATE_API selfgate_status selfgate_gated_backward(
    const selfgate_activation* f, const selfgate_view* gate, const selfgate_view* up,
    const selfgate_view* dy, const selfgate_view* dgate, const selfgate_view* dup,
    const selfgate_context* context);

/* Describes the two halves of `packed` along `axis`, without a copy, for the gated forms. They
 * point into `storage`, which has room for 2 * packed->rank numbers. */
SELFGATE_API selfgate_status selfgate_halves(const selfgate_view* packed, int32_t axis,
                                             int64_t* storage, selfgate_view* first,
                                             selfgate_view* second);

/* y = f(scale x + shift). `scale` and `shift` hold one float, or one per index along `axis`. */
SELFGATE_API selfgate_status selfgate_affine_forward(const selfgate_activation* f,
                                                     const selfgate_view* x,
                                                     const selfgate_view* scale,
                                                     const selfgate_view* shift, int32_t axis,
                                                     const selfgate_view* y,
                                                     const selfgate_context* context);

/* The gradients of that. `dscale` and `dshift` may be null. */
SELFGATE_API selfgate_status selfgate_affine_backward(
    const selfgate_activation* f, const selfgate_view* x, const selfgate_view* scale,
    const selfgate_view* shift, int32_t axis, const selfgate_view* dy, const selfgate_view* dx,
    const selfgate_view* dscale, const selfgate_view* dshift, const selfgate_context* context);

/* y = x sigmoid(beta x). `beta` holds one float, or one per index along `axis`. */
SELFGATE_API selfgate_status selfgate_swish_forward(const selfgate_view* x,
                                                    const selfgate_view* beta, int32_t axis,
                                                    const selfgate_view* y,
                                                    const selfgate_context* context);

/* The gradients of that. `dbeta` may be null. */
SELFGATE_API selfgate_status selfgate_swish_backward(
    const selfgate_view* x, const selfgate_view* beta, int32_t axis, const selfgate_view* dy,
    const selfgate_view* dx, const selfgate_view* dbeta, const selfgate_context* context);

/* y = f((x - mean) / sqrt(variance + epsilon) weight + bias), on the CPU. */
SELFGATE_API selfgate_status selfgate_batch_norm_forward(const selfgate_activation* f,
                                                         const selfgate_view* x,
                                                         const selfgate_batch_norm* norm,
                                                         const selfgate_view* y,
                                                         const selfgate_context* context);

/* The gradients of that. `dweight` and `dbias` may be null. `dx` must not be `x`. */
SELFGATE_API selfgate_status selfgate_batch_norm_backward(
    const selfgate_activation* f, const selfgate_view* x, const selfgate_batch_norm* norm,
    const selfgate_view* dy, const selfgate_view* dx, const selfgate_view* dweight,
    const selfgate_view* dbias, const selfgate_context* context);

/* f on int8 or uint8, by table. `axis` matters only to parameters with a value per channel. */
SELFGATE_API selfgate_status selfgate_quantized_forward(const selfgate_activation* f,
                                                        const selfgate_view* q,
                                                        const selfgate_quantization* in,
                                                        const selfgate_quantization* out,
                                                        int32_t axis, const selfgate_view* y,
                                                        const selfgate_context* context);

/* The most threads that a call without a parallel_for uses. It starts as the environment's
 * SELFGATE_NUM_THREADS, or else the number of CPUs that the process may run on. */
SELFGATE_API int32_t selfgate_num_threads(void);
SELFGATE_API selfgate_status selfgate_set_num_threads(int32_t count);

/* The instruction sets that this CPU has, best first. Null past the last. */
SELFGATE_API const char* selfgate_supported_target(int32_t index);

/* The instruction set in use, for the whole process. It starts as the best. */
SELFGATE_API const char* selfgate_target(void);
SELFGATE_API selfgate_status selfgate_set_target(const char* name);

#ifdef __cplusplus
}
#endif

#endif /* SELFGATE_SELFGATE_H_ */
