# GLM-5.3-Flash on two RTX PRO 6000:
#   octavo serve MODEL --config configs/glm-5.3-flash-2x-rtx-pro-6000.yaml
# Two cards hold a file of up to about 150 GB, so take a 3-bit one: octavo inspect MODEL --tp 2 says what is left.
served-model-name: glm-5.3-flash
device: cuda
tensor-parallel-size: 2
dtype: float16
max-model-len: auto

# A long prompt can keep a stream silent for longer than a proxy waits.
sse-keep-alive-interval: 15
