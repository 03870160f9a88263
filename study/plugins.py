"""All that a plug-in imports to add a generator, a grader's loss or a metric. docs/plugins.md explains them.

Example:
    from study.plugins import MetricSpec, register, to_grades

    def within_one(grades, severities, grade_count):
        return (abs(to_grades(severities, grade_count) - grades) <= 1).mean()

    register(MetricSpec(name="within_one", maximise=True, score=within_one))
"""

from trainables.plugin_names import *  # noqa: F403
