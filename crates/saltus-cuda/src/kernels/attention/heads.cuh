// Finds the row of one position of one head.

float* row_of(const Heads& heads, unsigned batch, unsigned head, unsigned position) {
  return heads.data + (batch * heads.strides[0] + head * heads.strides[1] + position * heads.strides[2]);
}
