#include "native/napi/exports.h"

namespace {

Napi::Object initialize(Napi::Env, Napi::Object exports) {
  octavo::napi::export_devices(exports);
  octavo::napi::export_formats(exports);
  octavo::napi::export_sharing(exports);
  return exports;
}

}  // namespace

NODE_API_MODULE(octavo, initialize)
