/* The data of a DTF_STRING tensor: each element's length as a varint, and then all their bytes. */
#ifndef DTF_CONTROL_TRANSFER_STRING_TENSOR_H
#define DTF_CONTROL_TRANSFER_STRING_TENSOR_H

#include <dtf/tensor.h>

/* Whether the data holds exactly the shape's strings. The tensor is not dead, and its shape is valid. */
bool strings_are_whole(const dtf_tensor *tensor);

#endif
