# GLM-5.2 on eight RTX PRO 6000:
#   octavo serve MODEL --config configs/glm-5.2-8x-rtx-pro-6000.yaml
# A 4-bit file leaves room for less cache than the model's 1,048,576 tokens; the log gives the length that fits.
served-model-name: glm-5.2
device: cuda
tensor-parallel-size: 8
dtype: float16
max-model-len: auto

# A long prompt can keep a stream silent for longer than a proxy waits.
sse-keep-alive-interval: 15
