include(FetchContent)

set(FACTORS_REVISION "v1")
FetchContent_Declare(
  factors
  GIT_REPOSITORY https://git.example.com/team/factors.git
  GIT_TAG ${FACTORS_REVISION}
)
FetchContent_MakeAvailable(factors)
