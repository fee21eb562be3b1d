// What tells Hopper's tensor memory accelerator where an operand lies. Only the hardware reads it.
#pragma once

struct alignas(64) TensorMap {
  uint4 opaque[8];
};
