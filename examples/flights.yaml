# Will a flight arrive over 15 minutes late? Each aircraft is a user.
# `python examples/prepare_flights.py` writes the table.
name: flights
data:
  path: data/flights.parquet
  user: tailnum
  time: time_hour
  missing_user: drop  # some cancelled flights have no aircraft
features:
  numeric: [day_of_year, sched_dep_time, sched_arr_time, distance, temp, dewp, humid, wind_dir,
            wind_speed, wind_gust, precip, pressure, visib]
  categorical: [month, day, weekday, hour, carrier, origin, dest]
targets:
  - {column: late, task: binary}
