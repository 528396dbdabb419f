def task_key(task: str) -> str:
    return " ".join(task.casefold().split())
