# A task runs once:  rep apply config/task.yml && rep logs task
kind: task
command: |
  echo "$GREETING from $(id -un)"
  echo 42 > answer
env:
  GREETING: hello
memory: 32M
timeout: 1m
uploads:
  answer: answer # rep blobs get answer
