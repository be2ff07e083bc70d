# docker build -t octavo .
# docker run --gpus all -p 8000:8000 -v /models:/models:ro octavo serve /models/MODEL.gguf --device cuda --tp 8 --host 0.0.0.0
ARG CUDA=13.0.1

FROM node:20-bookworm-slim AS node

FROM nvidia/cuda:${CUDA}-devel-ubuntu24.04 AS build
RUN apt-get update && apt-get install -y --no-install-recommends cmake ninja-build && rm -rf /var/lib/apt/lists/*
COPY --from=node /usr/local/bin /usr/local/bin
COPY --from=node /usr/local/lib/node_modules /usr/local/lib/node_modules
WORKDIR /opt/octavo
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY . .
RUN OCTAVO_CUDA_ARCHS=all npm run build && npm prune --omit=dev --ignore-scripts

# The addon links no NVIDIA library, and the container runtime supplies the driver. NCCL is opened if it is faster.
FROM nvidia/cuda:${CUDA}-base-ubuntu24.04
COPY --from=build /usr/lib/*-linux-gnu/libnccl.so.2 /usr/local/lib/
RUN ldconfig
COPY --from=node /usr/local/bin/node /usr/local/bin/node
WORKDIR /opt/octavo
COPY --from=build /opt/octavo/package.json ./
COPY --from=build /opt/octavo/node_modules node_modules
COPY --from=build /opt/octavo/dist dist
COPY --from=build /opt/octavo/.build/octavo.node .build/
COPY --from=build /opt/octavo/configs configs
COPY --from=build /opt/octavo/demo demo
RUN ln -s /opt/octavo/dist/cli/main.js /usr/local/bin/octavo
# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
EXPOSE 8000
HEALTHCHECK --start-period=30m --interval=15s --timeout=5s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:8000/health').then((r) => process.exit(r.ok ? 0 : 1), () => process.exit(1))"]
ENTRYPOINT ["octavo"]
CMD ["serve", "--host", "0.0.0.0"]
