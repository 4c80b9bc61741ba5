"""Display names and teams. The books hold only ids, so a change here rewrites no history."""
