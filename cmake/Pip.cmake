# Decides whether a build that pip runs has the adapter. dtf_unhidden is `cmake -E env` for a Python that is to see
# its environment's packages, which pip hides from a build through two variables.
set(dtf_unhidden ${CMAKE_COMMAND} -E env)
if("$ENV{PYTHONPATH}" MATCHES "pip-build-env")
  list(APPEND dtf_unhidden --unset=PYTHONPATH --unset=PYTHONNOUSERSITE)
endif()

if(DTF_TENSORFLOW_PYTHON STREQUAL "none")
  set(DTF_TENSORFLOW_PYTHON "")
elseif(SKBUILD AND NOT DTF_TENSORFLOW_PYTHON)
  # An uninstalled TensorFlow may leave its folder behind, which has no origin.
  execute_process(COMMAND ${dtf_unhidden} ${Python_EXECUTABLE} -c
                          "import importlib.util; importlib.util.find_spec('tensorflow').origin.strip()"
                  WORKING_DIRECTORY ${PROJECT_BINARY_DIR} RESULT_VARIABLE lacks_tensorflow ERROR_QUIET)
  if(NOT lacks_tensorflow)
    set(DTF_TENSORFLOW_PYTHON ${Python_EXECUTABLE})
  endif()
endif()
