# GLM-5.3 on eight RTX PRO 6000:
#   octavo serve MODEL --config configs/glm-5.3-8x-rtx-pro-6000.yaml
# Beside a 4-bit file, the model's 1,048,576 tokens need a sharded cache: add --max-model-len 1048576.
served-model-name: glm-5.3
device: cuda
tensor-parallel-size: 8
dtype: float16
max-model-len: auto

# A long prompt can keep a stream silent for longer than a proxy waits.
sse-keep-alive-interval: 15
