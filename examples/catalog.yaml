# Event types for `broker serve --catalog examples/catalog.yaml`. docs/catalog.md describes the format.
types:
  track.air:
    description: Aircraft reports from ADS-B and Mode S
    key: icao24
    ttl: 5m
    position: {tolerance: 15km}
    attributes:
      icao24: {kind: text, description: Transponder address in hexadecimal}
      callsign: {kind: text}
      kind: {kind: text, description: "Such as jet, heli or uav"}
      squawk: {kind: text, description: Four octal digits}
      altitude: {kind: number, tolerance: 1000, description: Feet}
      groundspeed: {kind: number, tolerance: 50, description: Knots}
      vertical_rate: {kind: number, tolerance: 500, description: Feet a minute}
      track: {kind: number, angle: true, tolerance: 20, shape: smooth, description: Degrees over the ground}
      heading: {kind: number, angle: true, tolerance: 20, shape: smooth, description: Degrees}
    # Pairwise weights: position ranks highest, then track, then altitude and groundspeed.
    judgements:
      - {prefer: position, over: track, by: 2}
      - {prefer: position, over: altitude, by: 3}
      - {prefer: position, over: groundspeed, by: 4}
      - {prefer: track, over: altitude, by: 2}
      - {prefer: track, over: groundspeed, by: 2}
      - {prefer: altitude, over: groundspeed, by: 1}

  track.sea:
    description: Vessel reports from AIS
    key: MMSI
    ttl: 30m
    position: {tolerance: 2km}
    attributes:
      MMSI: {kind: integer, description: The vessel's radio identity}
      VesselName: {kind: text}
      CallSign: {kind: text}
      IMO: {kind: text}
      VesselType: {kind: number, description: "AIS code: 60s passenger, 70s cargo, 80s tanker"}
      Status: {kind: number, description: "AIS code: 0 under way, 1 at anchor, 5 moored"}
      SOG: {kind: number, tolerance: 3, description: Speed over the ground in knots}
      COG: {kind: number, angle: true, tolerance: 20, shape: smooth, description: Course over the ground in degrees}
      Heading: {kind: number, angle: true, unknown: 511, tolerance: 20, shape: smooth, description: Degrees}
      Length: {kind: number, tolerance: 20, description: Metres}
      Width: {kind: number, tolerance: 5, description: Metres}
      Draft: {kind: number, tolerance: 1, description: Metres}
      BaseDateTime: {kind: time, tolerance: 5m, description: When the report was received}
      ETA: {kind: time, tolerance: 1h}

  report.weather:
    description: Surface weather observations
    key: station_id
    ttl: 3h
    position: {tolerance: 50km, shape: gauss}
    attributes:
      station_id: {kind: text}
      observation_time: {kind: time, tolerance: 30m}
      temp_c: {kind: number, tolerance: 3}
      wind_dir_degrees: {kind: number, angle: true, tolerance: 30, description: Where the wind comes from}
      wind_speed_kt: {kind: number, tolerance: 10}
      wind_gust_kt: {kind: number, tolerance: 10}
      visibility_statute_mi: {kind: number, tolerance: 1}

  report.engineering:
    description: The state of bridges, roads and other works
    key: asset
    priority: priority
    ttl: 72h
    position: {tolerance: 5km, weight: 3}
    attributes:
      asset: {kind: text, description: The structure's identifier}
      kind: {kind: text, description: "Such as bridge, road, ford or airstrip"}
      passable: {kind: boolean}
      load_tonnes: {kind: number, tolerance: 10, weight: 2, description: The heaviest load that it bears}
      width_m: {kind: number, tolerance: 1}
      repair_hours: {kind: number, tolerance: 12, shape: cauchy}
      surveyed: {kind: time, tolerance: 12h}

  report.situation:
    description: What a team sees and needs
    key: team
    priority: immediate
    ttl: 12h
    position: {tolerance: 10km, weight: 3}
    attributes:
      team: {kind: text}
      category: {kind: text, description: "Such as fire, flood, medical or supply"}
      summary: {kind: text}
      severity: {kind: integer, tolerance: 2, weight: 2, description: 1 (least) to 5}
      people: {kind: integer, tolerance: 10, description: How many are affected}
      observed: {kind: time, tolerance: 1h}
