{
  # Lets node-gyp start the CMake build, which holds the only list of sources.
  'targets': [
    {
      'target_name': 'octavo',
      'type': 'none',
      'actions': [
        {
          'action_name': 'cmake',
          'inputs': ['CMakeLists.txt'],
          'outputs': ['<(PRODUCT_DIR)/octavo.node'],
          'action': ['node', 'scripts/build.mjs', '--native-only', '--copy-to', '<(PRODUCT_DIR)'],
        },
      ],
    },
  ],
}
