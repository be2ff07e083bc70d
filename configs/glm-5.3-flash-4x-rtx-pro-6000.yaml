# GLM-5.3-Flash on four RTX PRO 6000:
#   octavo serve MODEL --config configs/glm-5.3-flash-4x-rtx-pro-6000.yaml
# UD-Q4_K_XL leaves room for the model's 1,048,576 tokens. For more conversations at once, add -dcp 4.
served-model-name: glm-5.3-flash
device: cuda
tensor-parallel-size: 4
dtype: float16
max-model-len: auto

# A long prompt can keep a stream silent for longer than a proxy waits.
sse-keep-alive-interval: 15
