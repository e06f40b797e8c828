# cmake -DCOMMAND=... -DEXPECTED=... -P expect_error.cmake: the command must fail, with one error that holds the text.
execute_process(COMMAND ${COMMAND} RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
string(REGEX MATCHALL ": error[: ]" errors "${log}")
list(LENGTH errors count)
string(FIND "${log}" "${EXPECTED}" found)
if(NOT failed OR NOT count EQUAL 1 OR found EQUAL -1)
  message(FATAL_ERROR "Expected one error with '${EXPECTED}', and got ${count}:\n${log}")
endif()
