# GLM-5 on eight RTX PRO 6000:
#   octavo serve GLM-5-UD-Q4_K_XL-00001-of-00010.gguf --config configs/glm-5-8x-rtx-pro-6000.yaml
# Each key is a flag of "octavo serve", and the command line beats it.
served-model-name: glm-5
device: cuda
tensor-parallel-size: 8
dtype: float16
gpu-memory-utilization: 0.92
max-model-len: auto
enable-prefix-caching: true

# A long prompt can keep a stream silent for longer than a proxy waits.
sse-keep-alive-interval: 15

# To serve other machines, use 0.0.0.0 and set OCTAVO_API_KEY.
host: 127.0.0.1
port: 8000
