GREETING = "as published"
